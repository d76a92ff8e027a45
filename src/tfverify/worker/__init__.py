"""All that imports TensorFlow. Runs in a child, under the checked Python.

It may import only the standard library, NumPy and TensorFlow, and works with Python 3.8 and
TensorFlow 2.4 or later.
"""
