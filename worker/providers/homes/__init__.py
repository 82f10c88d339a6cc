"""The files of a private home: the user's and the project's set-up, without anything that could start a program.

No CLI will load a project's instructions and skills while it ignores that project's hooks, servers and variables. Each
also follows a project's links, even to its own login. So a CLI is told to ignore the project, and Solar reads the
project's set-up itself (`sources`) and puts it in the private home beside the user's. The CLI then loads all of it as
the user's own. Settings are never copied: a few keys are picked from the user's, and the rest is Solar's.

Everything in this package blocks, and runs on one of anyio's worker threads.
"""
