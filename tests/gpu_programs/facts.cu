// Prints what the CUDA runtime says about the first GPU, as JSON with selftest's keys.
#include <cstdio>

static cudaDeviceProp gpu;

template <typename T> static void print(const char *key, T value)
{
    printf(", \"%s\": %lld", key, (long long)value);
}

template <int count> static void print_list(const char *key, int (&values)[count])
{
    printf(", \"%s\": [%d", key, values[0]);
    for (int i = 1; i < count; i++)
        printf(", %d", values[i]);
    printf("]");
}

static int attribute(int which)
{
    int value = -1;

    cudaDeviceGetAttribute(&value, cudaDeviceAttr(which), 0);
    return value;
}

#define FIELD(name) print(#name, gpu.name)
#define LIST(name) print_list(#name, gpu.name)

int main()
{
    int version;

    if (cudaGetDeviceProperties(&gpu, 0) || cudaDriverGetVersion(&version))
        return 1;
    printf("{\"name\": \"%s\", \"cuda\": \"%d.%d\"", gpu.name, version / 1000, version % 1000 / 10);
    FIELD(major), FIELD(minor), FIELD(multiProcessorCount), FIELD(totalGlobalMem);
    FIELD(memoryBusWidth), FIELD(l2CacheSize), FIELD(totalConstMem), FIELD(sharedMemPerBlock);
    FIELD(sharedMemPerMultiprocessor), FIELD(regsPerBlock), FIELD(warpSize), FIELD(memPitch);
    FIELD(maxThreadsPerMultiProcessor), FIELD(maxThreadsPerBlock), FIELD(textureAlignment);
    FIELD(surfaceAlignment), FIELD(asyncEngineCount), FIELD(concurrentKernels), FIELD(integrated);
    FIELD(canMapHostMemory), FIELD(ECCEnabled), FIELD(unifiedAddressing), FIELD(managedMemory);
    FIELD(computePreemptionSupported), FIELD(cooperativeLaunch), FIELD(maxTexture1D);
    FIELD(pciDomainID), FIELD(pciBusID), FIELD(pciDeviceID);
    LIST(maxTexture2D), LIST(maxTexture3D), LIST(maxTexture1DLayered), LIST(maxTexture2DLayered);
    LIST(maxThreadsDim), LIST(maxGridSize);

    // CUDA 13 has no fields for these, and for the last not even a name.
    print("clockRate", attribute(cudaDevAttrClockRate));
    print("memoryClockRate", attribute(cudaDevAttrMemoryClockRate));
    print("deviceOverlap", attribute(cudaDevAttrGpuOverlap));
    print("kernelExecTimeoutEnabled", attribute(cudaDevAttrKernelExecTimeout));
    print("computeMode", attribute(cudaDevAttrComputeMode));
    print("cooperativeMultiDeviceLaunch", attribute(96));
    puts("}");
}
