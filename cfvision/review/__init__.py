"""People check counterfactual pairs in two rounds.

`store` and `schema.sql` hold the votes and the vote rule, and `migrations` opens those of earlier releases. `server`,
`gate` and `task_queue` hand out pairs, and `importing` reads votes cast elsewhere. `status`, `next_steps`, `browse` and
`export` compute from a `snapshot`. Nothing here imports torch.
"""
