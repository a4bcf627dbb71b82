#!/bin/bash
# The nvcc that candle-kernels is built with. It embeds PTX where candle asks for machine code.
# Each source of the static library takes a minute or more to optimize, so the two largest that
# candle-core's tests reach are not optimized, and the others become a launcher that only aborts.
set -eu
arguments=()
for argument; do
    case $argument in
    -gencode=*) arguments+=(-gencode=arch=compute_90,code=compute_90) ;;
    *mmq_instance_q2_k.cu | *mmvq_gguf.cu) arguments+=(--Ofast-compile=max "$argument") ;;
    *mmq_instance_*.cu | *moe_*.cu)
        name=$(basename "$argument" .cu)
        stub=$OUT_DIR/$name.c
        echo "void launch_mmq_gguf_${name#mmq_instance_}(void) { __builtin_abort(); }" >"$stub"
        arguments+=("$stub")
        ;;
    *) arguments+=("$argument") ;;
    esac
done
exec "$REAL_NVCC" "${arguments[@]}"
