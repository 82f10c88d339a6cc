"""The private copy that a confined run works in.

A copy is a folder under `SOLAR_HOME`. What is committed comes from a checkout, with a small repository of the run's own
that borrows the user's objects (`repository`). A reader or a task with write scopes also gets the uncommitted files of
its own folder, but for the secrets (`listing`, `live`). Dependencies are not copied but laid under an overlay, where
the sandbox has those (`dependencies`). On Linux the whole is mounted at the path of the user's checkout, so editable
installs, scripts and caches work as they are.

A secret is hidden by being absent, so nothing that the user does to it meanwhile can bring it into view.

Work comes back in one of two ways. Changes inside write scopes are applied to the user's folder, file by file
(`scopes`). A worktree's work is taken out as a pack that git checks, onto a branch (`worktree`, `extraction`). Both go
by a record that is written before the agent starts, so the next worker can do either after a crash.
"""
