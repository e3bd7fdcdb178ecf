"""All that the passes may ask about a target. `vendors/` has the answers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from kernelopt.draft.config import KernelConfig, LoopAxis, LoopNest
from kernelopt.draft.ir.kernel import FusedKernel
from kernelopt.records.operator import Precision
from kernelopt.records.target import Target


@dataclass(frozen=True)
class Style:
    """One way to draft a whole operator."""

    matmuls: Literal["fused", "apart", "library"] = "fused"
    """How matmul, convolution and attention are done."""
    with_library: frozenset[str] = frozenset()
    """The `signature` of each that goes to the library, though `matmuls` does not say so."""
    algebra: bool = True
    """Sums are taken before a product where they can be. That rounds in another way."""
    packed: bool = False
    """Copy operands into the layout that the matrix unit likes, even where that may not pay."""
    descriptors: bool = False
    """Large dots load their operands through tensor descriptors."""
    few_rows: bool = False
    """Matmul and attention are cut up as for a few tokens, whatever the largest case has."""
    blocks: bool = False
    """A convolution's tile holds results of several rows of the image, which may cut its epilogue off."""
    unpacks: bool = True
    """Quantised weights are unpacked inside the matmul, and not before it."""
    own_irregular: bool = True
    """Otherwise sorts, searches, upsampling, grouped matmuls and float8 are left to torch."""
    partial_sums: bool = False
    """A sum down the columns is taken in a kernel that goes along the rows, with a part for each program."""
    whole_rows: bool = True
    """Hold a reduced row in one tile, instead of looping over it."""
    any_sizes: bool = False
    """Take nothing for granted of a size that can change from call to call: loop over such rows."""
    halvings: int = 0
    """How often the default tiles have been halved to make them fit."""


class VendorPolicy(ABC):
    short_row: ClassVar[int]
    """A reduced row of up to this many elements is always held in one tile."""
    long_row: ClassVar[int]
    """A longer one never is. Between the two, `Style.whole_rows` decides."""
    tallest_column: ClassVar[int]
    """The same for a reduction down a tile's columns."""
    reductions_per_core: ClassVar[int]
    """Programs of a reduction that keep a core busy."""
    packs_operands: ClassVar[bool]
    """The matrix unit gains from operands that are copied into aligned rows, with channels last."""
    divides_indices: ClassVar[bool]
    """`//` and `%` on index vectors are cheap, so one side of a tile may span axes that are not adjacent."""
    mixes_dots: ClassVar[bool]
    """A kernel with a dot may also hold a second dot, a window or a reduction."""
    reduces_both_ways: ClassVar[bool]
    """A program is cheap enough to take one small matrix, and reduce along its rows and its columns."""
    shares_launches: ClassVar[bool]
    """Kernels that do not wait for each other gain from one launch, with some programs for each."""
    sorts_integers: ClassVar[bool]
    compares_integers: ClassVar[bool]
    """On its vector unit."""
    moves_any_tile: ClassVar[bool]
    """Otherwise a tile is fast only if its rows lie evenly apart, each in one piece."""
    addresses_from_floats: ClassVar[bool]
    """Its compiler takes an address that is worked out from a float."""
    template_blocks: ClassVar[dict[str, dict[str, int]]]
    """The default block sizes of each template."""
    few_rows_blocks: ClassVar[dict[str, int]]
    """Those of a matmul of half precision for a few tokens."""
    template_programs_per_core: ClassVar[int]

    def __init__(self, target: Target) -> None:
        self.target = target

    @property
    def has_float8(self) -> bool:
        return False

    @property
    def has_descriptors(self) -> bool:
        return False

    def tile_candidates(
        self, ranked: list[LoopAxis], reduced: list[LoopAxis], kernel: FusedKernel
    ) -> list[LoopAxis]:
        """Those that may run along a vector tile, best first. `ranked` has the most contiguous first."""
        return ranked

    def reduction_axis(self, ranked: list[LoopAxis]) -> LoopAxis:
        """Of the reduced axes, the one that runs along the tile."""
        return ranked[0]

    def grid_order(self, nest: LoopNest, kernel: FusedKernel) -> list[LoopAxis]:
        """For a kernel with a dot, the slowest axis first."""
        return nest.grid

    @abstractmethod
    def configure(self, kernel: FusedKernel, nest: LoopNest, style: Style) -> KernelConfig:
        """The default schedule of a kernel with these loops."""


@dataclass(frozen=True)
class PassContext:
    policy: VendorPolicy
    precision: Precision
    style: Style
