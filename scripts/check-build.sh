#!/usr/bin/env bash
# Checks that the command holds one ggml, and that building again does no native work.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/common.sh

messages=$(build_tests)
native=$(native_folder <<< "$messages")
command=$(dirname "$(executable voice <<< "$messages")")/../ggml-turns

# Each copy of ggml would bring its own ggml.c, even with its symbols hidden or renamed.
copies=$(readelf --syms --wide "$command" | grep --count 'FILE .* ggml\.c$')
[ "$copies" = 1 ] || { echo "the command holds $copies copies of ggml" >&2; exit 1; }
! ldd "$command" | grep -E 'ggml|llama|whisper' || exit 1

stamp=$(mktemp)
trap 'rm "$stamp"' EXIT
build_tests > /dev/null
rebuilt=$(find "$native/.." -newer "$stamp")
[ -z "$rebuilt" ] || { echo "a second build changed: $rebuilt" >&2; exit 1; }
