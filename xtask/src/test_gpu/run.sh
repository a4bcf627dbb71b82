#!/usr/bin/env bash
# Runs the `*::cuda` tests of each binary in tests/, each in a process of its own, since a fault
# ruins a process. With no GPU they run on the simulator that is built into them.
#
#   ./run [--require-gpu] [FILTER]      JOBS sets how many run at once (default 4, and 1 on a GPU)
set -uo pipefail
cd "$(dirname "$0")" || exit

require_gpu=false filter=
for argument; do
    case $argument in
        --require-gpu) require_gpu=true ;;
        -*) echo "usage: $0 [--require-gpu] [FILTER]" >&2; exit 2 ;;
        *) filter=$argument ;;
    esac
done

devices=$(bin/devices) || { echo "cannot list the devices" >&2; exit 1; }
on_gpu=false
export SE_TEST_DRIVER=system
case $devices in
    "no GPU"*)
        label="SIMULATED (this machine has no GPU)"
        devices=${devices%%$'\n'*}
        unset SE_TEST_DRIVER ;;
    *cuda-sim*)
        label="SIMULATED (libcuda.so.1 is the simulator)"
        # A rehearsal of the run on a GPU, so the calls that wait for one there wait here too.
        export CUDA_SIM_STRICT=1
        export CUDA_SIM_MODES=${CUDA_SIM_MODES-blocking-free,blocking-load,blocking-pageable-copy} ;;
    *)
        label="on a GPU" on_gpu=true
        # Streams that share a hardware queue would hold each other up at the tests' gates.
        export CUDA_DEVICE_MAX_CONNECTIONS=32
        # Tests watch the device's free memory, and a GPU may admit only one process.
        JOBS=${JOBS:-1} ;;
esac
echo "$devices"
if $require_gpu && ! $on_gpu; then
    echo "a GPU is required, but the tests would run $label" >&2
    exit 1
fi
echo "running the CUDA tests $label"

results=$(mktemp -d) || exit
trap 'rm -r "$results"' EXIT
export results

run_one() {
    local binary=$1 name=$2 log status
    log=$("$binary" --exact "$name" --color never 2>&1 < /dev/null)
    status=$?
    name="${binary#tests/} $name"
    if [[ $status == 0 && $log == *"test result: ok. 1 passed"* ]]; then
        echo "passed   $name"
    elif [[ $status == 77 && $log == *"not run: "* ]]; then
        echo "not run  $name: ${log##*not run: }"
    else
        printf '\n---- %s ended with status %s\n%s\n' "$name" "$status" "$log" > "$results/$$.log"
        echo "FAILED   $name"
    fi
}
export -f run_one

for binary in tests/*; do
    listed=$("$binary" --list --format terse) || { echo "cannot start $binary" >&2; exit 1; }
    while read -r name _; do
        name=${name%:}
        if [[ $name == *::cuda && "${binary#tests/} $name" == *"$filter"* ]]; then
            echo "$binary $name"
        fi
    done <<< "$listed"
done > "$results/planned"

xargs -r -L 1 -P "${JOBS:-4}" bash -c 'run_one "$@"' run_one < "$results/planned" |
    tee "$results/outcomes"
find "$results" -name '*.log' -exec cat {} +

planned=$(wc -l < "$results/planned")
passed=$(grep -c '^passed ' "$results/outcomes")
not_run=$(grep -c '^not run ' "$results/outcomes")
failed=$((planned - passed - not_run))
echo
echo "$label: $passed passed, $failed failed, $not_run not run"
((failed == 0 && passed > 0))
