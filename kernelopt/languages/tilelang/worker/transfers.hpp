// Loads and stores as the chip does them. The simulator's own check no bounds, overwrite a tile beyond the
// part that is copied, pad float16 with 0 for infinity, and ignore atomic add and ReLU.
#pragma once

namespace kernelopt {

constexpr int kBlockBytes = 32;

template <typename Tile>
constexpr int region_of = Tile::Loc == pto::TileType::Vec     ? 0
                          : Tile::Loc == pto::TileType::Mat   ? 1
                          : Tile::Loc == pto::TileType::Left  ? 2
                          : Tile::Loc == pto::TileType::Right ? 3
                                                              : 4;
inline const char *const kRegions[] = {"UB", "L1", "L0A", "L0B", "L0C"};

template <typename Tile>
int64_t address_of(Tile &tile) {
    auto &memory = pto::NPUMemoryModel::Instance();
    char *starts[] = {memory.GetUBBase(), memory.GetL1Base(), memory.GetL0ABase(), memory.GetL0BBase(),
                      memory.GetL0CBase()};
    return reinterpret_cast<char *>(tile.data()) - starts[region_of<Tile>];
}

template <typename Tile>
void check_room(Tile &tile, int rows, int columns) {
    int64_t start = address_of(tile), room = pto::NPUMemoryModel::Instance().GetSizes()[region_of<Tile>];
    int64_t end = start + (pto::GetTileElementOffset<Tile>(rows - 1, columns - 1) + 1) * sizeof(*tile.data());
    if (start < 0 || end > room)
        fail("%s overflow: a tile lies at bytes %ld to %ld, and %ld are available", kRegions[region_of<Tile>],
             start, end, room);
}

template <typename T, pto::PadValue value>
T padding() {
    constexpr bool low = value == pto::PadValue::Min;
    T result = 0;
    if constexpr (value == pto::PadValue::Null)
        memset(&result, kPoison, sizeof result);
    else if constexpr (value != pto::PadValue::Zero && std::is_integral_v<T>)
        result = low ? std::numeric_limits<T>::min() : std::numeric_limits<T>::max();
    else if constexpr (value != pto::PadValue::Zero)
        result = low ? -INFINITY : INFINITY;
    return result;
}

// One copy between a tile and a tensor.
template <typename Tile, typename Global>
struct Transfer {
    using T = typename Global::DType;
    int rows, columns;
    int64_t row_stride, first = 0, index = 0;
    T *start = nullptr;

    Transfer(Tile &tile, Global &global, const char *what)
        : rows(global.GetShape(pto::GlobalTensorDim::DIM_3)),
          columns(global.GetShape(pto::GlobalTensorDim::DIM_4)),
          row_stride(global.GetStride(pto::GlobalTensorDim::DIM_3)) {
        // Code outside any scope reaches all three cores, and only the one that has the memory acts on it.
        if ((region_of<Tile> == 0) == (current == kCube) || !rows || !columns) {
            rows = 0;
            return;
        }
        if (rows < 0 || columns < 0 || rows > Tile::Rows || columns > Tile::Cols)
            fail("a %s of %d by %d elements does not fit its buffer of %d by %d", what, rows, columns,
                 Tile::Rows, Tile::Cols);
        if (address_of(tile) % kBlockBytes)
            fail("a %s starts at byte %ld of %s, and the chip needs a multiple of 32", what, address_of(tile),
                 kRegions[region_of<Tile>]);
        check_room(tile, rows, columns);
        find_tensor(global.data());
        int64_t last = first + (rows - 1) * row_stride + columns - 1, size = tensor().bytes / sizeof(T);
        if (first < 0 || last >= size)
            fail("out-of-bounds %s: block %ld reaches elements %ld to %ld of %s, which has %ld", what, block,
                 first, last, tensor().name, size);
        for (auto *marks : {&writers[index], &readers[index]})
            if (marks->size() < size) marks->resize(size);
    }

    Tensor &tensor() { return launch->tensors[index]; }

    // The one that it points into, or else the nearest.
    void find_tensor(T *pointer) {
        int64_t least = INT64_MAX;
        for (int64_t at = 0; at < launch->count; ++at) {
            int64_t offset = reinterpret_cast<char *>(pointer) - launch->tensors[at].start;
            int64_t distance = std::max<int64_t>({-offset, offset - launch->tensors[at].bytes + 1, 0});
            if (distance < least) least = distance, index = at;
        }
        start = reinterpret_cast<T *>(tensor().start);
        first = pointer - start;
    }

    void check_race(int32_t mark, int64_t at, const char *theirs, const char *ours) {
        if (mark && mark != block + 1)
            fail("race: block %d %s element %ld of %s, and block %ld %s it. Blocks run in any order", mark - 1,
                 theirs, at, tensor().name, block, ours);
    }

    T read(int row, int column) {
        int64_t at = first + row * row_stride + column;
        check_race(writers[index][at], at, "writes", "reads");
        if (!readers[index][at]) readers[index][at] = block + 1;
        return start[at];
    }

    void write(int row, int column, T value, bool adds) {
        int64_t at = first + row * row_stride + column;
        check_race(readers[index][at], at, "reads", "writes");
        if (adds) {
            start[at] += value;
            return;
        }
        if (memcmp(start + at, &value, sizeof value)) check_race(writers[index][at], at, "writes", "changes");
        writers[index][at] = block + 1;
        start[at] = value;
    }
};

}  // namespace kernelopt

namespace pto {

template <typename Tile>
void CheckedAssign(Tile &tile, int64_t address) {
    constexpr int region = kernelopt::region_of<Tile>;
    static_assert((region != 2 && region != 3) || Tile::Numel * sizeof(typename Tile::DType) <= 65536,
                  "L0A or L0B overflow: an operand of a product needs more than 65,536 bytes. "
                  "T.gemm_v0 takes all of M or N, and up to 128 of K, at once");
    TASSIGN(tile, address);
    // A tile with a size of its own at run time is checked when it is copied.
    if constexpr (Tile::ValidRow > 0 && Tile::ValidCol > 0)
        kernelopt::check_room(tile, Tile::ValidRow, Tile::ValidCol);
    if (region == 0 && Tile::isRowMajor && Tile::ValidCol > 1 && address % kernelopt::kBlockBytes)
        kernelopt::fail("a vector operand starts at byte %ld of UB, and the chip needs a multiple of 32", address);
}

template <typename Tile, typename Global>
void CheckedLoad(Tile &tile, Global &global) {
    using T = typename Tile::DType;
    kernelopt::Transfer transfer(tile, global, "load");
    // The chip writes whole blocks of 32 bytes.
    constexpr int unit = kernelopt::kBlockBytes / sizeof(T);
    int written = std::min<int>((transfer.columns + unit - 1) / unit * unit, Tile::Cols);
    for (int row = 0; row < transfer.rows; ++row)
        for (int column = 0; column < written; ++column)
            tile.data()[GetTileElementOffset<Tile>(row, column)] =
                column < transfer.columns ? transfer.read(row, column) : kernelopt::padding<T, Tile::PadVal>();
}

template <typename Tile, typename Global, AtomicType atomic = AtomicType::AtomicNone,
          ReluPreMode relu = ReluPreMode::NoRelu>
void CheckedStore(Global &global, Tile &tile) {
    kernelopt::Transfer transfer(tile, global, "store");
    for (int row = 0; row < transfer.rows; ++row)
        for (int column = 0; column < transfer.columns; ++column) {
            auto value = tile.data()[GetTileElementOffset<Tile>(row, column)];
            if (relu == ReluPreMode::NormalRelu && value < 0) value = 0;
            transfer.write(row, column, value, atomic == AtomicType::AtomicAdd);
        }
}

template <typename Whole, typename Part>
void PadAround(Whole &whole, Part &part) {
    for (int row = 0; row < Whole::Rows; ++row)
        for (int column = row < part.GetValidRow() ? part.GetValidCol() : 0; column < Whole::Cols; ++column)
            whole.data()[GetTileElementOffset<Whole>(row, column)] =
                kernelopt::padding<typename Whole::DType, Whole::PadVal>();
}

}  // namespace pto
