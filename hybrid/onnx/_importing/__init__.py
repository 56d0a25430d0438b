"""Import: an ONNX graph is read once, and each call runs its nodes as MXNet's operators.

So eager runs, plans, gradients and symbols all follow. Arithmetic on shapes is worked out on the
host, for the sizes of the call.
"""
