"""Times a matrix product on the CPU and on each GPU.

gpubox run --rm -v $PWD:/src -w /src tensorflow/tensorflow:latest-gpu python tensorflow_matmul.py
"""

import time

import tensorflow as tf

SIZE = 4096

for device in tf.config.list_logical_devices():
    with tf.device(device.name):
        matrix = tf.ones((SIZE, SIZE))
        float(tf.matmul(matrix, matrix)[0, 0])  # the first call loads the libraries
        start = time.perf_counter()
        corner = float(tf.matmul(matrix, matrix)[0, 0])
        seconds = time.perf_counter() - start
    assert corner == SIZE
    print(f"{device.name}  {seconds * 1000:.1f} ms  {2 * SIZE**3 / seconds / 1e12:.2f} TFLOP/s")
