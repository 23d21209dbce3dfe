"""People check counterfactual pairs in two rounds.

`store` and `schema.sql` hold the votes and the vote rule, and `migrations` opens those of earlier releases. `web` hands
out pairs, and `votes_file` reads votes cast elsewhere. `status`, `next_steps` and `export` compute from a `Snapshot`.
Nothing here imports torch.
"""
