"""What a training step uses: the solver's view of the run, the teacher, and several devices."""
