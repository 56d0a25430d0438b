"""`mxnet.gluon.contrib.cnn`."""

from hybrid.nn.layers.deformable import DeformableConvolution, ModulatedDeformableConvolution

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]
