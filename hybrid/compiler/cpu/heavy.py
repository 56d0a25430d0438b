"""The steps of a kernel that has a template."""

from hybrid.compiler.cpu.channelwise import depthwise_grad_step, depthwise_step, pool_step
from hybrid.compiler.cpu.contraction import Contraction, contraction_step
from hybrid.compiler.cpu.geometry import Target
from hybrid.compiler.cpu.host import Host
from hybrid.compiler.cpu.products import direct_step, filter_grad_step, matmul_step, pack_step
from hybrid.compiler.cpu.select import Pack, PackedMatmul
from hybrid.compiler.cpu.steps import Step
from hybrid.compiler.cpu.winograd import winograd_grad_steps, winograd_steps
from hybrid.compiler.kernel import Kernel
from hybrid.compiler.templates import PhasedConv, SplitFilterGrad
from hybrid.core import primitives as p


def template_steps(kernel: Kernel, host: Host) -> list[Step]:
    assert kernel.template is not None
    primitive, target = kernel.template.primitive, Target(host, kernel.template.dtype)
    body, (x, *others) = kernel.body, kernel.operands
    match primitive:
        case Pack():
            ((_, packed),) = body.stores
            return [pack_step(target, x, packed, primitive.winograd, primitive.by_channel)]
        case Contraction():
            return [contraction_step(target, primitive, x, others[0], body)]
        case PackedMatmul():
            return [matmul_step(target, x, others[0], body, primitive.recurs)]
        case SplitFilterGrad() if primitive.winograd:
            return winograd_grad_steps(target, primitive, x, others[0], body)
        case SplitFilterGrad() if primitive.is_depthwise(x, others[0]):
            return [depthwise_grad_step(target, primitive, x, others[0], body)]
        case SplitFilterGrad():
            return [filter_grad_step(target, primitive, x, others[0], body)]
        case PhasedConv() if primitive.winograd:
            return winograd_steps(target, primitive, x, others[0], body)
        case PhasedConv():
            steps = []
            for (window, positions), packed in zip(primitive.phases, others, strict=True):
                part = body.within((*p.whole(body.shape[:2]), *positions))
                if primitive.is_depthwise(x):
                    steps.append(depthwise_step(target, x, packed, window, part))
                else:
                    steps.append(direct_step(target, x, packed, window, primitive.groups, part))
            return steps
    assert isinstance(primitive, p.Pool | p.Unpool)
    return [pool_step(target, primitive, x, others, body)]
