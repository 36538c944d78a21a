"""Running a model while looking at, or changing, what goes into and out of its weight matrices."""

import ctypes
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.llama.context import Context, Feed
from workbench.llama.library import library
from workbench.llama.model import Model

Floats = NDArray[np.float32]
_F32, _COMPUTE = 0, 16  # as in ggml.h: a type, and the flag without which a node is skipped
_PRODUCTS = (b"MUL_MAT", b"MUL_MAT_ID")
_HEAD_INPUT = b"result_norm"


class Product(NamedTuple):
    """Rows that were multiplied by a tensor of weights. The arrays are valid only during the call that gets them."""

    tensor: str
    input_id: int
    """The same for tensors that read the same rows, as attention's query, key and value matrices do."""
    inputs: Floats
    outputs: Floats
    """Changing them changes the rest of the run."""
    matrices: NDArray[np.int32] | None = None
    """For a stack of matrices, such as experts: the one that each row met."""


class Lookup(NamedTuple):
    """Rows that were taken out of a table, such as the embedding."""

    outputs: Floats


class _Recording(NamedTuple):
    tokens: Sequence[int]
    tensors: Collection[str]
    outputs: list[Floats]


class _Node(ctypes.Structure):
    """The start of `ggml_tensor`."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("shape", c_int64 * 4),
        ("strides", c_size_t * 4),
        ("operation", c_int),
        ("parameters", c_int32 * 16),
        ("flags", c_int32),
        ("sources", c_void_p * 10),
        ("view_source", c_void_p),
        ("view_offset", c_size_t),
        ("data", c_void_p),
        ("name", c_char * 64),
    )

    def source(self, index: int) -> "_Node":
        return _Node.from_address(self.sources[index])

    def array(self, dtype: type = np.float32) -> NDArray[Any]:
        """A view of its data in four dimensions, outermost first."""
        shape, strides = self.shape[::-1], self.strides[::-1]
        last = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
        memory = (c_char * (last + np.dtype(dtype).itemsize)).from_address(self.data)
        return np.ndarray(shape, dtype, memoryview(memory), strides=strides)


class Tap:
    """Each run is a new sequence of at most `window` tokens."""

    def __init__(self, model: Model, *, window: int, threads: int) -> None:
        self._operation_name = ctypes.CFUNCTYPE(c_char_p, c_int)(("ggml_op_name", library().ggml))
        self._wants: Callable[[_Node], bool] = lambda node: False
        self._handle: Callable[[_Node], bool] = lambda node: True
        self._recording = _Recording((), (), [])
        self._failure: Exception | None = None
        self._context = Context(model, cells=window, threads=threads, batch_size=window, on_node=self._on_node)
        # An exception cannot pass through C. Signals raise theirs in the main thread, so the model runs in another.
        self._runner = ThreadPoolExecutor(1)

    def observe(
        self, tokens: Sequence[int], tensors: Collection[str], head: str, see: Callable[[Product], None]
    ) -> None:
        """Show every product with these tensors. The run ends before `head` makes logits, so it has no outputs."""

        def wants(node: _Node) -> bool:
            return node.name == _HEAD_INPUT or self._use_of(node, tensors) in _PRODUCTS

        def handle(node: _Node) -> bool:
            if node.name == _HEAD_INPUT:
                inputs = node.array().reshape(-1, node.shape[0])
                see(Product(head, ctypes.addressof(node), inputs, inputs[:, :0]))
                return False
            see(self._product(node))
            return True

        self._run(tokens, wants, handle)

    def record(self, tokens: Sequence[int], tensors: Collection[str]) -> Floats:
        """Logits for each token, valid until the next run. The products with these tensors are kept for `replay`."""
        self._recording = recording = _Recording(tokens, tensors, [])

        def keep(node: _Node) -> bool:
            recording.outputs.append(node.array().copy())
            return True

        return self._run(tokens, lambda node: self._use_of(node, tensors) in _PRODUCTS, keep)

    def replay(self, tensor: str, change: Callable[[Product | Lookup], None]) -> Floats:
        """The logits of the recorded run when `change` edits the result of each use of one tensor.

        Until its first use nothing differs, so products are copied from the recording instead of being computed.
        """
        recorded = deque(self._recording.outputs)

        def wants(node: _Node) -> bool:
            if self._use_of(node, (tensor,)):
                recorded.clear()
                return True
            if recorded and self._use_of(node, self._recording.tensors) in _PRODUCTS:
                node.flags &= ~_COMPUTE
                return True
            return False

        def handle(node: _Node) -> bool:
            if recorded:
                node.flags |= _COMPUTE  # llama.cpp uses the graph again
                node.array()[:] = recorded.popleft()
            elif self._use_of(node, (tensor,)) == b"GET_ROWS":
                change(Lookup(node.array().reshape(-1, node.shape[0])))
            else:
                change(self._product(node))
            return True

        return self._run(self._recording.tokens, wants, handle)

    def close(self) -> None:
        self._context.interrupt()
        self._runner.shutdown()
        self._context.close()

    def _use_of(self, node: _Node, tensors: Collection[str]) -> bytes | None:
        """The node's operation, if that reads one of these tensors in a way that we follow."""
        if not node.sources[0] or node.source(0).name.decode(errors="replace") not in tensors:
            return None
        if not node.flags & _COMPUTE or not all(node.shape):
            return None
        operation: bytes = self._operation_name(node.operation)
        is_product = operation in _PRODUCTS and node.source(1).type == _F32
        return operation if is_product or operation == b"GET_ROWS" else None

    def _product(self, node: _Node) -> Product:
        weights, outputs = node.source(0), node.array()
        rows, matrices = outputs.shape[:-1], None
        if self._operation_name(node.operation) == b"MUL_MAT_ID":
            matrices = node.source(2).array(np.int32).ravel()
        elif weights.shape[2] > 1:
            met = np.arange(rows[1], dtype=np.int32) // (rows[1] // weights.shape[2])
            matrices = np.broadcast_to(met[:, None], rows).ravel()
        # A token's one row of inputs serves all its experts.
        inputs = np.broadcast_to(node.source(1).array(), (*rows, weights.shape[0])).reshape(-1, weights.shape[0])
        name = weights.name.decode(errors="replace")
        return Product(name, node.sources[1], inputs, outputs.reshape(-1, node.shape[0]), matrices)

    def _run(self, tokens: Sequence[int], wants: Callable[[_Node], bool], handle: Callable[[_Node], bool]) -> Floats:
        self._wants, self._handle, self._failure = wants, handle, None
        self._context.keep(0, 0)
        logits = self._runner.submit(self._context.decode, [Feed(0, 0, tokens, len(tokens))]).result()
        if self._failure:
            raise self._failure
        return logits

    def _on_node(self, address: int, asking: bool) -> bool:
        """ggml asks of each node whether we want it, and calls again once it is computed. False then ends the run."""
        try:
            return (self._wants if asking else self._handle)(_Node.from_address(address))
        except Exception as error:  # noqa: BLE001 - `_run` raises it
            self._failure = error
            return False
