#!/usr/bin/env bash
# Serves a captioner on this machine for as long as one run takes.
#   pipelines/served.sh MODEL INPUT... -o RUN [FLAG...]
# In the checkout, first run: pip install '.[openai]' 'transformers[serving]'
# PORT is 8765 unless you set it.
# DTYPE is float32, since most CPUs are several times slower in bfloat16; on a GPU, set it to auto.
set -euo pipefail

model=$1 port=${PORT:-8765}
shift

transformers serve "$model" --host 127.0.0.1 --port "$port" --dtype "${DTYPE:-float32}" &
server=$!
trap 'kill "$server" 2>/dev/null' EXIT
until (: </dev/tcp/127.0.0.1/"$port") 2>/dev/null; do
  kill -0 "$server" # Ends this script if the server has failed.
  sleep 1
done

# Unless the user says otherwise, one request at a time: on a CPU, those that wait could time out.
[[ " $* " =~ \ --api-concurrency[\ =] ]] || set -- "$@" --api-concurrency 1
# Without this field, the server decodes greedily whatever the temperature.
set -- "$@" --api-field 'generation_config="{\"do_sample\": true}"'
capfilt run "$@" --captioner "openai:$model" --api-base "http://127.0.0.1:$port/v1"
