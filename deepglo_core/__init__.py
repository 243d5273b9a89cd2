"""DeepGLO in plain torch, NumPy and pandas."""
