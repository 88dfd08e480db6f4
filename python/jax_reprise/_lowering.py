"""How JAX lowers its primitives for Reprise, under either of its names."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import types
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.interpreters.mlir
import jax.numpy as jnp

from jax_reprise import _attention, _native

Rule = Callable[..., Any]

# Their rules for CUDA call libraries that come with XLA's plugin, or work around XLA's limits.
_PORTABLE = {
    *("cholesky", "cholesky_update", "geqrf", "householder_product", "ormqr"),
    *("symmetric_product", "scaled_matmul", "threefry2x32", "fft"),
    *("cumsum", "conv_general_dilated", "scatter-add", "scatter-sub"),
    *("select_and_gather_add", "select_and_scatter_add", "bcoo_dot_general", "bcsr_dot_general"),
    *("coo_fromdense", "coo_matmat", "coo_matvec", "coo_todense"),
    *("csr_fromdense", "csr_matmat", "csr_matvec", "csr_todense"),
}
# Reprise reads what these become for CUDA, on any device.
_AS_FOR_CUDA = {
    *("check", "debug_callback", "debug_print", "device_put", "eigh", "lu"),
    *("pbroadcast", "pbroadcast_dynamic", "ragged_dot_general"),
}
# These run on the host, in jaxlib's LAPACK or in SciPy.
_AS_FOR_CPU = {"geqp3", "hessenberg", "schur", "spsolve", "tridiagonal"}
# JAX asks for it before it traces cuDNN's attention. This one has all that Reprise does.
_CUDNN_VERSION = 91300
_CANNOT_SAVE = (
    "The function calls back into Python, which a .reprise file cannot do. Remove its "
    "jax.debug.print, pure_callback and io_callback. Diffrax, Equinox, Lineax and Optimistix use "
    "one to raise errors: pass throw=False to a solve and return its `result`, and set "
    "EQX_ON_ERROR=nan before importing them, so that their other checks give NaN instead."
)

_is_saving = contextvars.ContextVar("is_saving", default=False)


@functools.cache
def install() -> None:
    from jax._src import callback, dispatch
    from jax._src.cudnn import fused_attention_stablehlo as cudnn
    from jax._src.interpreters import mlir

    find_users_rule = mlir._get_override_lowering_rule
    emit_callback = callback.emit_python_callback

    def find_rule(module: Any, primitive: Any) -> Rule | None:
        rule = find_users_rule(module, primitive)
        return rule if rule is not None or not _is_for_reprise(module) else _rule_for(primitive)

    @functools.wraps(emit_callback)
    def emit(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_for_reprise(ctx.module_context):
            ctx = _for_callback(ctx)
        return emit_callback(ctx, *args, **kwargs)

    mlir._get_override_lowering_rule = find_rule
    callback.emit_python_callback = jax.interpreters.mlir.emit_python_callback = emit
    if cudnn.cuda_versions is None:
        cudnn.cuda_versions = types.SimpleNamespace(cudnn_get_version=lambda: _CUDNN_VERSION)
    # Outside jit they would go straight to the primitives that stand for cuDNN's own calls.
    for name in _attention.FUNCTIONS:
        primitive = getattr(cudnn, f"_{name.removesuffix('_wrapper')}_p_wrapper")
        primitive.def_impl(functools.partial(dispatch.apply_primitive, primitive))


@contextlib.contextmanager
def saving() -> Iterator[None]:
    """Meanwhile an export is for Reprise alone."""
    token = _is_saving.set(True)
    try:
        yield
    finally:
        _is_saving.reset(token)


def _is_for_reprise(module: Any) -> bool:
    from jax._src import xla_bridge

    platforms = tuple(module.platforms)
    if platforms == ("reprise",) or _is_saving.get():
        return True
    # An export for CUDA must run under XLA too.
    return (
        platforms == ("cuda",)
        and not module.lowering_parameters.for_export
        and _native.is_ours(xla_bridge._backends.get("cuda"))
    )


def _rule_of(platform: str | None, primitive: Any) -> Rule | None:
    from jax._src.interpreters import mlir

    table = mlir._lowerings if platform is None else mlir._platform_specific_lowerings[platform]
    return table[primitive].rule if primitive in table else None


# By name, since Pallas and the sparse module define theirs only when they are imported.
def _rule_for(primitive: Any) -> Rule | None:
    name = primitive.name
    for names, platform in ((_PORTABLE, None), (_AS_FOR_CUDA, "cuda"), (_AS_FOR_CPU, "cpu")):
        if name in names:
            return _rule_of(platform, primitive)
    if name in _attention.FUNCTIONS:
        return functools.partial(_lower_attention, _attention.FUNCTIONS[name])
    return functools.partial(_OWN_RULES[name], primitive) if name in _OWN_RULES else None


def _lower_with(platform: str | None, changes: dict[str, Any]) -> Rule:
    def lower(primitive: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
        rule = _rule_of(platform, primitive)
        assert rule is not None
        return rule(ctx, *operands, **(params | changes))

    return lower


def _lower_attention(function: Callable[..., Any], ctx: Any, *operands: Any, **params: Any) -> Any:
    # The user's rules for promotion are for the user's code.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.interpreters.mlir.lower_fun(function)(ctx, *operands, **params)


def _lower_tridiagonal_solve(primitive: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
    """JAX's portable rule does not pivot, and so gets some systems wrong."""
    from jax._src.lax import linalg

    if params.get("perturb_singular"):
        return _lower_with("cpu", {})(primitive, ctx, *operands, **params)
    return linalg._linalg_ffi_lowering("cusparse_gtsv2_ffi")(ctx, *operands)


def _lower_permutation(primitive: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
    """The call for CUDA is quicker, but the partitioner would gather its batch."""
    is_alone = getattr(ctx.module_context.axis_context, "num_devices", None) == 1
    return _lower_with("cuda" if is_alone else None, {})(primitive, ctx, *operands, **params)


def _lower_ragged_all_to_all(_: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
    """The sizes are known on the device alone, so each gathers all rows and picks its own."""

    def exchange(rows: Any, output: Any, starts: Any, sizes: Any, places: Any, _: Any) -> Any:
        everyones = jax.lax.all_gather(rows, **params)
        starts, sizes, places = (
            jax.lax.all_to_all(x, split_axis=0, concat_axis=0, tiled=True, **params)
            for x in (starts, sizes, places)
        )
        within = jnp.arange(len(output))[:, None] - places
        is_inside = (within >= 0) & (within < sizes)
        piece = is_inside.argmax(1)
        row = jnp.where(is_inside, starts + within, 0).max(1)
        received = everyones[piece // (len(starts) // len(everyones)), row]
        return jnp.where(is_inside.any(1).reshape(-1, *[1] * (rows.ndim - 1)), received, output)

    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        return jax.interpreters.mlir.lower_fun(exchange, multiple_results=False)(ctx, *operands)


def _lower_pallas(primitive: Any, ctx: Any, *operands: Any, **params: Any) -> Any:
    if not params.get("interpret"):
        _warn_of_pallas()
    interpreted = _lower_with(None, {"interpret": params.get("interpret") or True})
    return interpreted(primitive, ctx, *operands, **params)


@functools.cache
def _warn_of_pallas() -> None:
    warnings.warn(
        "Reprise runs Pallas kernels through Pallas's interpreter, which is slow: "
        "the same computation in plain JAX is likely to be faster",
        stacklevel=1,
    )


_OWN_RULES: dict[str, Rule] = {
    # Reprise picks the algorithm of these two itself, so none that is asked for need be refused.
    "eig": _lower_with("cpu", {"implementation": None}),
    "svd": _lower_with("cuda", {"algorithm": None}),
    "tridiagonal_solve": _lower_tridiagonal_solve,
    "lu_pivots_to_permutation": _lower_permutation,
    "ragged_all_to_all": _lower_ragged_all_to_all,
    "pallas_call": _lower_pallas,
    "mpmd_map": _lower_pallas,
}


def _for_callback(ctx: Any) -> Any:
    """The context in which JAX lowers a callback as for CUDA."""
    if _is_saving.get():
        raise ValueError(_CANNOT_SAVE)
    # JAX asks the backend for nothing but its name.
    backend = types.SimpleNamespace(platform="cuda")
    module = ctx.module_context.replace(platforms=("cuda",), backend=backend)
    return ctx.replace(module_context=module)
