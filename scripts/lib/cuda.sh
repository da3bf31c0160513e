# Finds out about the GPU, and finds or installs an nvcc whose code its driver can load.

PINNED_CUDA_MAJOR=13
PINNED_NVCC_FOLDER=build/nvcc
PINNED_NVCC=$PWD/$PINNED_NVCC_FOLDER/nvidia/cu13/bin/nvcc

# gpu_query FIELD: that field of the first card. Fails if no driver answers.
gpu_query() {
  local answer
  answer=$(nvidia-smi "--query-gpu=$1" --format=csv,noheader 2>/dev/null) &&
    [[ $answer =~ ^[0-9.]+ ]] && echo "${BASH_REMATCH[0]}"
}

# The newest major version of CUDA that the driver runs. Fails if there is no driver.
driver_cuda_major() {
  local version
  version=$(gpu_query driver_version) || return
  local branch=${version%%.*}
  echo $((branch >= 580 ? 13 : branch >= 525 ? 12 : 11))
}

# Prints why the nvcc at $1 will not do, or nothing if it will.
nvcc_fault() {
  local nvcc=$1 newest capability scratch
  if ! [[ $("$nvcc" --version 2>/dev/null) =~ V([0-9]+\.[0-9]+\.[0-9]+) ]]; then
    echo "it does not run"
    return
  fi
  local version=${BASH_REMATCH[1]}
  if ! cmake "-DNVCC_VERSION=$version" -P cmake/CheckNvccVersion.cmake &>/dev/null; then
    echo "cmake/CheckNvccVersion.cmake rejects version $version"
    return
  fi
  if newest=$(driver_cuda_major) && ((${version%%.*} > newest)); then
    echo "version $version is too new for the driver"
    return
  fi

  # Catches a card newer than the toolkit, a host compiler that it refuses, and missing headers.
  capability=$(gpu_query compute_cap) && ((${capability%.*} >= 8)) || capability=8.0
  scratch=$(mktemp --directory)
  printf '#include <cuda.h>\n#include <cuda_fp16.h>\n__global__ void f(__half* x) { *x = *x + *x; }\n' \
    >"$scratch/probe.cu"
  "$nvcc" -std=c++20 "-arch=sm_${capability/./}" -cubin "$scratch/probe.cu" -o "$scratch/probe.cubin" \
    &>"$scratch/log" || echo "it cannot compile a kernel: $(head --lines=3 "$scratch/log")"
  rm -r "$scratch"
}

pinned_nvcc_is_current() {
  cmp --silent scripts/requirements/nvcc.txt "$PINNED_NVCC_FOLDER/nvcc.txt"
}

# Prints the path of the first usable nvcc. Fails if there is none.
find_nvcc() {
  local candidates=() nvcc fault
  if [[ -n ${THINBIT_NVCC:-} ]]; then
    echo "$THINBIT_NVCC" # the user's choice; CMake reports what is wrong with it
    return
  fi
  if pinned_nvcc_is_current; then candidates+=("$PINNED_NVCC"); fi
  candidates+=("$(command -v nvcc || true)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc")

  local -A tried=()
  for nvcc in "${candidates[@]}"; do
    [[ -x $nvcc && -z ${tried[$nvcc]:-} ]] || continue
    tried[$nvcc]=1
    fault=$(nvcc_fault "$nvcc")
    if [[ -z $fault ]]; then
      echo "$nvcc"
      return
    fi
    say "not using $nvcc: $fault"
  done
  return 1
}

driver_predates_pinned_nvcc() {
  local newest
  newest=$(driver_cuda_major) && ((newest < PINNED_CUDA_MAJOR))
}

# NVIDIA's CUDA 12 wheels hold ptxas but no nvcc, so there is nothing older to fall back on.
explain_old_driver() {
  say "NVIDIA driver $(gpu_query driver_version) is too old for CUDA $PINNED_CUDA_MAJOR." \
    "To use the GPU, update it to 580 or later, or (from 525 on) install CUDA 12.4 to 12.9."
}

# Installs NVIDIA's pinned packages into the build folder, and prints the path of their nvcc.
install_nvcc() {
  local fault
  if driver_predates_pinned_nvcc; then
    explain_old_driver
    exit 1
  fi
  if ! pinned_nvcc_is_current; then
    need_venv
    say "installing NVIDIA's nvcc into $PINNED_NVCC_FOLDER (a download of about 105 MB)"
    rm -rf "$PINNED_NVCC_FOLDER"
    "$VENV/bin/python" -m pip install --quiet --no-deps --require-hashes --only-binary=:all: \
      --target "$PINNED_NVCC_FOLDER" --requirement scripts/requirements/nvcc.txt >&2
    cp scripts/requirements/nvcc.txt "$PINNED_NVCC_FOLDER/nvcc.txt" # last: it marks a whole install
  fi
  fault=$(nvcc_fault "$PINNED_NVCC")
  [[ -z $fault ]] || die "$PINNED_NVCC is unusable (THINBIT_CUDA=OFF builds without it): $fault"
  echo "$PINNED_NVCC"
}

# Whether this machine can run the kernels, given an nvcc. If not, says why.
gpu_is_usable() {
  local capability
  if ! gpu_query driver_version >/dev/null; then
    say "no NVIDIA driver answers nvidia-smi"
    return 1
  fi
  if capability=$(gpu_query compute_cap) && ((${capability%.*} < 8)); then
    say "the GPU has compute capability $capability, and the kernels need 8.0"
    return 1
  fi
  if driver_predates_pinned_nvcc && ! find_nvcc >/dev/null; then
    explain_old_driver
    return 1
  fi
}

# cuda_mode FALLBACK: THINBIT_CUDA if it is set, else ON with a usable GPU, else FALLBACK.
cuda_mode() {
  if [[ -n ${THINBIT_CUDA:-} ]]; then
    echo "${THINBIT_CUDA^^}"
  elif gpu_is_usable; then
    echo ON
  else
    echo "$1"
  fi
}
