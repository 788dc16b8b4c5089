# Prepares a shell for `flwr run .`; docs/flower.md explains each line.
# From the root of the checkout, after activating the environment:  source flower-env.sh

if [ ! -f flower-env.sh ] || ! command -v flwr >/dev/null; then
    echo "Source flower-env.sh from its own folder, after activating the environment." >&2
    return 1
fi

export FLWR_TELEMETRY_ENABLED=0
export FLWR_DISABLE_UPDATE_CHECK=1
export FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION=1
export RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=0
export RAY_ADDRESS=local
export TPU_VISIBLE_CHIPS=
export no_proxy="127.0.0.1,localhost,${no_proxy:-${NO_PROXY:-}}"

# A SuperLink keeps the folder and the environment it started in, so each checkout has its own.
export FLWR_HOME="$PWD/.flwr"
export FLWR_LOCAL_SUPERLINK_HTTP_API_PORT=$((20000 + $(pwd -P | cksum | cut -d' ' -f1) % 10000))

# Ray asks the clouds' metadata services where it runs, unless ~/ray_bootstrap_config.yaml exists.
# `flwr` finds the SuperLink on PATH, so this stand-in gives it a HOME with that file.
mkdir -p "$FLWR_HOME/bin"
echo '*' >"$FLWR_HOME/.gitignore"
echo '{}' >"$FLWR_HOME/ray_bootstrap_config.yaml"
cat >"$FLWR_HOME/bin/flower-superlink" <<'END'
#!/bin/sh
echo $$ >"$FLWR_HOME/superlink.pid"
export PYTHONUSERBASE="${PYTHONUSERBASE:-$HOME/.local}"
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}"
HOME="$FLWR_HOME" exec "$(dirname "$(command -v flwr)")/flower-superlink" "$@"
END
chmod +x "$FLWR_HOME/bin/flower-superlink"
export PATH="$FLWR_HOME/bin:$PATH"

# End this checkout's SuperLink with all that it started: a plain kill leaves a run going.
flower_stop() {
    python3 - <<'END'
import contextlib, os, pathlib, psutil

home = pathlib.Path(os.environ["FLWR_HOME"])
with contextlib.suppress(FileNotFoundError, psutil.Error):
    superlink = psutil.Process(int((home / "superlink.pid").read_text()))
    if any(str(home) in word for word in superlink.cmdline()):  # else its id has been reused
        family = [superlink, *superlink.children(recursive=True)]
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(family, timeout=1)
END
}
