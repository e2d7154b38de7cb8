"""How much sooner a job could have finished, and what would have to change.

`study` reads rows into a `digest` for each team. `account` takes the `patterns` out of it, and
`judge` chooses the verdict. `text` and `findings` put that in words.
docs/slow-jobs.md has the method.
"""
