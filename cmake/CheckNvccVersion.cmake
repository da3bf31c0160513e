# Refuses an NVCC_VERSION that cannot build the kernels correctly. Also runs as a script.
if(NVCC_VERSION VERSION_LESS 12.4)
  message(FATAL_ERROR "nvcc ${NVCC_VERSION} is too old: the kernels need CUDA 12.4 or later. "
    "Set THINBIT_NVCC to a newer one, or THINBIT_CUDA=OFF.")
endif()
# nvcc reports a build number in place of the update: 13.2.0 is V13.2.51, and 13.2.1 is V13.2.78.
if(NVCC_VERSION VERSION_GREATER_EQUAL 13.2 AND NVCC_VERSION VERSION_LESS_EQUAL 13.2.78)
  message(FATAL_ERROR "nvcc ${NVCC_VERSION} (CUDA 13.2.0 or 13.2.1) is reported to miscompile byte "
    "extraction from packed words. Set THINBIT_NVCC to CUDA 13.2.2 or another release.")
endif()
