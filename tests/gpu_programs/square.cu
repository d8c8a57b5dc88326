/* Prints "right" if its kernel ran, and else CUDA's error. */
#include <cstdio>

__global__ void square(int *value)
{
    *value *= *value;
}

int main()
{
    int *device, value = 12;

    cudaMalloc(&device, sizeof value);
    cudaMemcpy(device, &value, sizeof value, cudaMemcpyHostToDevice);
    square<<<1, 1>>>(device);
    cudaError_t error = cudaGetLastError();
    cudaMemcpy(&value, device, sizeof value, cudaMemcpyDeviceToHost);
    puts(value == 144 ? "right" : cudaGetErrorString(error));
    return value != 144;
}
