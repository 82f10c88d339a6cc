"""The private copy that a confined run works in.

A confined run never works in the user's checkout. It works in a copy, which is a folder under `SOLAR_HOME`. On Linux
the sandbox mounts the copy at the path of the checkout, so editable installs, scripts and caches work unchanged. The
`copy` module describes one copy: where it is stored, where the run sees it, and which mounts it needs.

The classes in `worker.run.workplaces` fill a copy in up to three steps:

1. `repository` checks out a commit, into a small git repository that belongs to the run. That repository borrows the
   user's objects and has almost none of their settings. `source_repository` reads the user's repository and writes
   the new git folder. If a worktree task depends on other tasks, `merges` first combines their work into one commit.
2. An ask, or a task with write scopes, also gets the files of its folder as they are now, committed or not. `listing`
   sorts the folder into files to copy, secrets, caches, and parts that are too large. `live_files` then copies them.
   A secret is simply never copied, so nothing that the user does to it during the run can bring it into view.
3. `dependencies` borrows folders such as `node_modules` and virtual environments: under an overlay where the sandbox
   has overlays, and otherwise mostly by copying. `installed_sources` finds what in them was installed from the
   project's own sources, which is left out.

The run's work comes back in one of two ways:

- For a task with write scopes, `write_back` applies the changed files to the user's folder, one by one.
- For a worktree task, `worktree` puts the work on a branch of the user's repository. `export` visits the copy's
  repository and each of its submodules, and `extraction` handles one of them: it reads the agent's refs
  (`agent_refs`), chooses the commits to keep (`commits`), commits the remaining files, and sends everything as a pack
  that git checks (`packs`). `export` then gives the new commits their branches (`branches`).

Both ways rely on a file that is written before the agent starts, and not on the worker's memory, so the next worker
can finish either after a crash. That file holds a `ScopeBaseline` for write scopes, and a `Manifest` for a worktree.
"""
