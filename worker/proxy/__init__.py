"""The proxy: a sandboxed run's only way out.

Each run has a proxy of its own, inside the process that owns the run. The sandbox has no network, except for listening
sockets on its loopback whose other end is here. `server` accepts connections on them, and sorts requests into two
kinds.

A request for a path is a call to the run's model (`model_calls`). It must carry the run's own credential, name a listed
path, and pass the checks of its API (`apis`). The run's budget must admit it. It then goes to the owner's endpoint with
the real key added, and the reply is metered while it streams back.

A CONNECT, or a request for a whole URL, asks for another host (`tunnels`). It goes through only if the task allows that
host, and the proxy does not read what it carries.

Everything that comes from inside is treated as hostile: every size and wait has a bound, and no redirect is followed.
"""
