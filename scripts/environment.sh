# Sourced by the other scripts, with $root set: `environment [EXTRAS]` makes or refreshes .venv.
environment() {
    wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
    stamp="$root/.venv/installed-${1:-base}"
    if [ -x "$root/.venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    for python in python3 python3.14 python3.13 python3.12 python3.11; do
        if "$python" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            # An MCP client may be the caller: its stdin and stdout are not ours to touch.
            "$python" -I "$root/scripts/environment.py" "$stamp" "$wanted" "${1:-}" </dev/null >&2
            return
        fi
    done
    echo "Solar needs Python 3.11 or later on PATH." >&2
    return 1
}
