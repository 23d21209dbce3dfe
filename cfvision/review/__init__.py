"""People check counterfactual pairs in two rounds.

`store` and `schema.sql` hold the votes and the vote rule. `server`, `gate` and `task_queue` hand out pairs, and `importing`
reads votes cast elsewhere. `status` and `export` compute from a `snapshot`. Nothing here imports torch.
"""
