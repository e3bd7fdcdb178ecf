// The instructions whose results on the simulator are not those on the chip.
#pragma once

namespace kernelopt {

// The chip adds in a tree. One by one in float32, a long row would lose digits that it keeps.
using Join = double (*)(double, double);
inline double sum(double left, double right) { return left + right; }
// The simulator's skip NaN, and so would hide poison.
inline double larger(double left, double right) { return left > right || std::isnan(left) ? left : right; }
inline double smaller(double left, double right) { return left < right || std::isnan(left) ? left : right; }

template <typename T>
bool compares(T left, T right, pto::CmpMode mode) {
    switch (mode) {
        case pto::CmpMode::NE: return left != right;
        case pto::CmpMode::LT: return left < right;
        case pto::CmpMode::LE: return left <= right;
        case pto::CmpMode::GT: return left > right;
        case pto::CmpMode::GE: return left >= right;
        default: return left == right;
    }
}

template <typename Tile>
auto &at(Tile &tile, int row, int column) {
    return tile.data()[pto::GetTileElementOffset<Tile>(row, column)];
}

// A mask has a bit for each element, and a row for each row.
template <typename Mask>
uint8_t &mask_byte(Mask &mask, int row, int column) {
    return reinterpret_cast<uint8_t *>(mask.data() + row * Mask::RowStride)[column / 8];
}

template <typename Tile, typename Step>
void for_each(Tile &tile, Step step) {
    for (int row = 0; row < tile.GetValidRow(); ++row)
        for (int column = 0; column < tile.GetValidCol(); ++column) step(row, column);
}

template <typename Mask, typename Tile, typename Right>
void compare(Mask &mask, Tile &left, pto::CmpMode mode, Right right) {
    using T = typename Tile::DType;
    static_assert(!std::is_integral_v<T>, "with no device, a comparison of integers cannot be judged");
    static_assert(Mask::Rows >= Tile::ValidRow && Mask::Cols * sizeof(*mask.data()) * 8 >= Tile::ValidCol,
                  "a mask needs a row for each row of the tile, and a bit for each column");
    for_each(left, [&](int row, int column) {
        uint8_t &byte = mask_byte(mask, row, column), bit = 1 << column % 8;
        byte = compares<T>(at(left, row, column), right(row, column), mode) ? byte | bit : byte & ~bit;
    });
}

template <typename Tile, typename Mask, typename Other>
void select(Tile &result, Mask &mask, Tile &chosen, Other other) {
    for_each(result, [&](int row, int column) {
        bool set = mask_byte(mask, row, column) >> column % 8 & 1;
        at(result, row, column) = set ? at(chosen, row, column) : other(row, column);
    });
}

}  // namespace kernelopt

namespace pto {

template <typename Mask, typename Tile>
void CompareTiles(Mask &mask, Tile &left, Tile &right, CmpMode mode) {
    kernelopt::compare(mask, left, mode, [&](int row, int column) { return kernelopt::at(right, row, column); });
}

template <typename Mask, typename Tile>
void CompareScalar(Mask &mask, Tile &left, typename Tile::DType right, CmpMode mode) {
    kernelopt::compare(mask, left, mode, [&](int, int) { return right; });
}

template <typename Tile, typename Mask, typename Scratch>
void SelectTiles(Tile &result, Mask &mask, Tile &chosen, Tile &other, Scratch &) {
    kernelopt::select(result, mask, chosen, [&](int row, int column) { return kernelopt::at(other, row, column); });
}

template <typename Tile, typename Mask, typename Scratch>
void SelectScalar(Tile &result, Mask &mask, Tile &chosen, Scratch &, typename Tile::DType other) {
    kernelopt::select(result, mask, chosen, [&](int, int) { return other; });
}

template <kernelopt::Join join, typename Result, typename Tile, typename Scratch>
void ReduceRows(Result &result, Tile &tile, Scratch &) {
    for (int row = 0; row < tile.GetValidRow(); ++row) {
        double total = kernelopt::at(tile, row, 0);
        for (int column = 1; column < tile.GetValidCol(); ++column)
            total = join(total, kernelopt::at(tile, row, column));
        kernelopt::at(result, row, 0) = total;
    }
}

template <kernelopt::Join join, typename Result, typename Tile, typename... Scratch>
void ReduceColumns(Result &result, Tile &tile, Scratch &&...) {
    for (int column = 0; column < tile.GetValidCol(); ++column) {
        double total = kernelopt::at(tile, 0, column);
        for (int row = 1; row < tile.GetValidRow(); ++row) total = join(total, kernelopt::at(tile, row, column));
        kernelopt::at(result, 0, column) = total;
    }
}

template <kernelopt::Join join, typename Tile>
void JoinTiles(Tile &result, Tile &left, Tile &right) {
    kernelopt::for_each(result, [&](int row, int column) {
        kernelopt::at(result, row, column) = join(kernelopt::at(left, row, column), kernelopt::at(right, row, column));
    });
}

// From float32 to float32 the chip rounds to a whole number, where the simulator copies.
template <typename Result, typename Tile>
void Convert(Result &result, Tile &tile, RoundMode mode) {
    using To = typename Result::DType;
    using From = typename Tile::DType;
    bool nearest = mode == RoundMode::CAST_NONE || mode == RoundMode::CAST_RINT;
    if constexpr (std::is_same_v<To, float> && std::is_same_v<From, float>) {
        kernelopt::for_each(tile, [&](int row, int column) {
            kernelopt::at(result, row, column) =
                applyRoundingToIntegral(kernelopt::at(tile, row, column), nearest ? RoundMode::CAST_RINT : mode);
        });
    } else {
        if (!nearest && mode != RoundMode::CAST_ROUND && !std::is_integral_v<To> && sizeof(To) <= sizeof(From))
            kernelopt::fail("%s", "this rounding of a cast cannot be judged with no device. Use CAST_RINT");
        TCVT(result, tile, mode);
    }
}

// The chip fills the result with ones and then divides it.
template <typename Result, typename Tile>
void Reciprocal(Result &result, Tile &tile) {
    if (result.data() == tile.data())
        kernelopt::fail("%s", "on the chip, reciprocal, sigmoid and silu cannot write to their own source");
    TRECIP(result, tile);
}

}  // namespace pto
