"""Trains a small CNN to tell which way stripes run, and saves it as model.keras.

gpubox run --rm -v $PWD:/src -w /src tensorflow/tensorflow:latest-gpu python tensorflow_cnn.py
"""

import numpy as np
import tensorflow as tf

DIRECTIONS, SIZE, COUNT = 8, 28, 8192

tf.keras.utils.set_random_seed(0)
labels = np.random.randint(DIRECTIONS, size=COUNT)
angle, axis = (labels * np.pi / DIRECTIONS).reshape(-1, 1, 1), np.arange(SIZE)
position = axis * np.cos(angle) + axis.reshape(-1, 1) * np.sin(angle)
stripes = np.sin(position + np.random.rand(COUNT, 1, 1) * 2 * np.pi)
pictures = (stripes + np.random.randn(*stripes.shape))[..., np.newaxis]

print("Training on", "the GPU" if tf.config.list_physical_devices("GPU") else "the CPU")
model = tf.keras.Sequential(
    [
        tf.keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
        tf.keras.layers.Conv2D(32, 3, activation="relu"),
        tf.keras.layers.GlobalAveragePooling2D(),
        tf.keras.layers.Dense(DIRECTIONS, activation="softmax"),
    ]
)
model.compile(tf.keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
for epoch, loss in enumerate(model.fit(pictures, labels, epochs=3, verbose=0).history["loss"]):
    print(f"epoch {epoch}  loss {loss:.4f}")
model.save("model.keras")
