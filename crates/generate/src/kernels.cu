// One step of a Llama model over a batch of rows. A row is one token of one sequence, so prompts and
// decoding share a step. Weights keep their stored type, and everything else is f32.
//
// kernels.rs mirrors the constants and structs, and declares each kernel's parameters.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

using u32 = unsigned;

constexpr u32 THREADS = 256;
constexpr u32 LANES = 32;
constexpr u32 WARPS = THREADS / LANES;
constexpr u32 ALL_LANES = 0xffffffff;

// How many positions a block of the KV cache holds.
constexpr u32 BLOCK_TOKENS = 16;

// For how many tokens a team of threads reads its weights once.
constexpr u32 TILE_ROWS = 4;

#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)

enum WeightType : u32 { F32, F16, BF16 };

// A row that `PREFILLS` only adds to the cache. One that `SAMPLES` also chooses the next token.
enum Role : u32 { PADS, PREFILLS, SAMPLES };

struct Row {
    Role role;
    u32 slot;
    u32 position;
    float temperature;
    u32 seed;
};

// This device's attention heads. `group` query heads share a KV head, and `skipped` of the first KV
// head's are on other devices.
struct Heads {
    u32 queries, kv, dim, group, skipped;
};

// A block holds the keys and values of every layer. Block n of a slot is table[n * slots + slot].
struct CacheLayout {
    u32 layers, slots;
};

struct Candidate {
    float score;
    u32 token;
};

__device__ float weight_at(const void* weights, WeightType type, size_t index) {
    if (type == F32) return static_cast<const float*>(weights)[index];
    if (type == F16) return static_cast<const half*>(weights)[index];
    return static_cast<const nv_bfloat16*>(weights)[index];
}

template <typename Combine>
__device__ float reduce_warp(float value, Combine combine) {
#pragma unroll
    for (u32 distance = LANES / 2; distance > 0; distance /= 2) {
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    }
    return value;
}

// Every thread gets the result.
template <typename Combine>
__device__ float reduce_block(float value, Combine combine) {
    __shared__ float of_warp[WARPS];
    value = reduce_warp(value, combine);
    if (threadIdx.x % LANES == 0) of_warp[threadIdx.x / LANES] = value;
    __syncthreads();
    value = of_warp[0];
#pragma unroll
    for (u32 warp = 1; warp < WARPS; warp++) value = combine(value, of_warp[warp]);
    __syncthreads();
    return value;
}

struct Sum {
    __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
    __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

// ---- Products with a matrix ----
//
// A team of `lanes` threads (8, 16 or a whole warp) takes two of its rows, for a tile of tokens at once.
// A block has its teams along y. A batch has one row, which is its own tile, or a multiple of TILE_ROWS.
// Teams past the matrix's end repeat its last rows and write nothing, so that whole warps shuffle.

// The weights in one 16-byte load.
template <typename W>
struct Chunk {
    static constexpr u32 SIZE = 16 / sizeof(W);
    float values[SIZE];

    __device__ explicit Chunk(const W* at) {
        uint4 loaded = __ldg(reinterpret_cast<const uint4*>(at));
        u32 words[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
        for (u32 i = 0; i < 4; i++) widen(at, words[i], values + i * SIZE / 4);
    }

    static __device__ void widen(const float*, u32 word, float* to) { *to = __uint_as_float(word); }

    static __device__ void widen(const half*, u32 word, float* to) {
        to[0] = __ushort_as_half(word), to[1] = __ushort_as_half(word >> 16);
    }

    static __device__ void widen(const nv_bfloat16*, u32 word, float* to) {
        to[0] = __uint_as_float(word << 16), to[1] = __uint_as_float(word & 0xffff0000);
    }
};

template <typename W, u32 TILE>
__device__ void accumulate(const void* weights, size_t first, size_t second, const float* x,
                           u32 columns, u32 lanes, float2 (&sums)[TILE]) {
    constexpr u32 SIZE = Chunk<W>::SIZE;
    const W* matrix = static_cast<const W*>(weights);
#pragma unroll 1
    for (u32 column = threadIdx.x * SIZE; column < columns; column += lanes * SIZE) {
        Chunk<W> a(matrix + first + column), b(matrix + second + column);
#pragma unroll
        for (u32 token = 0; token < TILE; token++) {
#pragma unroll
            for (u32 i = 0; i < SIZE; i += 4) {
                Chunk<float> inputs(x + token * columns + column + i);
#pragma unroll
                for (u32 j = 0; j < 4; j++) {
                    sums[token].x = fmaf(a.values[i + j], inputs.values[j], sums[token].x);
                    sums[token].y = fmaf(b.values[i + j], inputs.values[j], sums[token].y);
                }
            }
        }
    }
}

__device__ u32 team_in_grid() { return blockIdx.x * blockDim.y + threadIdx.y; }

// The first lanes of a team each finish one token of the tile.
__device__ bool finishes_token(u32 count, u32* token) {
    *token = blockIdx.y * TILE_ROWS + threadIdx.x;
    return threadIdx.x < min(count, TILE_ROWS);
}

template <u32 TILE>
__device__ float2 multiply_tile(const void* weights, WeightType type, u32 first_row, u32 second_row,
                                const float* x, u32 columns, u32 lanes) {
    size_t first = size_t(first_row) * columns, second = size_t(second_row) * columns;
    float2 sums[TILE] = {};
    x += blockIdx.y * TILE * columns;
    if (columns % 8 != 0) {
        // Such rows are not aligned for wide loads.
#pragma unroll 1
        for (u32 column = threadIdx.x; column < columns; column += lanes) {
            float a = weight_at(weights, type, first + column);
            float b = weight_at(weights, type, second + column);
#pragma unroll
            for (u32 token = 0; token < TILE; token++) {
                sums[token].x = fmaf(a, x[token * columns + column], sums[token].x);
                sums[token].y = fmaf(b, x[token * columns + column], sums[token].y);
            }
        }
    } else if (type == BF16) {
        accumulate<nv_bfloat16>(weights, first, second, x, columns, lanes, sums);
    } else if (type == F16) {
        accumulate<half>(weights, first, second, x, columns, lanes, sums);
    } else {
        accumulate<float>(weights, first, second, x, columns, lanes, sums);
    }
#pragma unroll
    for (u32 distance = 1; distance < LANES; distance *= 2) {
        if (distance >= 8 && distance >= lanes) break;
#pragma unroll
        for (float2& sum : sums) {
            sum.x += __shfl_xor_sync(ALL_LANES, sum.x, distance);
            sum.y += __shfl_xor_sync(ALL_LANES, sum.y, distance);
        }
    }
    float2 own = sums[0];
#pragma unroll
    for (u32 token = 1; token < TILE; token++) {
        if (token == threadIdx.x) own = sums[token];
    }
    return own;
}

// The products of two rows of the matrix with the token that this lane finishes. A token's sums are
// made in the same order whatever the tile, so its result does not depend on the rest of the batch.
__device__ float2 multiply(const void* weights, WeightType type, u32 first_row, u32 second_row,
                           const float* x, u32 columns, u32 count, u32 lanes) {
    return count == 1 ? multiply_tile<1>(weights, type, first_row, second_row, x, columns, lanes)
                      : multiply_tile<TILE_ROWS>(weights, type, first_row, second_row, x, columns, lanes);
}

// Where a KV head's keys start in the block that holds a position. They are stored [dim][position],
// and its values follow as [position][dim], so that attention reads both along its threads.
__device__ size_t keys_at(const u32* table, CacheLayout cache, Heads heads, u32 layer, u32 kv_head,
                          u32 slot, u32 position) {
    size_t block = table[position / BLOCK_TOKENS * cache.slots + slot];
    return ((block * cache.layers + layer) * heads.kv + kv_head) * 2 * BLOCK_TOKENS * heads.dim;
}

// The matrix has the query heads' rows, then the keys', then the values'. A team takes the two rows
// that RoPE mixes.
KERNEL project_qkv(const void* weights, WeightType type, const float* x, const Row* rows,
                   const float2* rotations, const u32* table, float* queries, float* cache,
                   u32 columns, u32 count, u32 lanes, Heads heads, CacheLayout layout, u32 layer) {
    u32 pairs = heads.dim / 2, team = min(team_in_grid(), (heads.queries + 2 * heads.kv) * pairs - 1);
    u32 head = team / pairs, i = team % pairs, first = head * heads.dim + i, token;
    float2 y = multiply(weights, type, first, first + pairs, x, columns, count, lanes);
    if (team != team_in_grid() || !finishes_token(count, &token)) return;

    bool is_value = head >= heads.queries + heads.kv;
    if (!is_value) {
        float2 turn = rotations[token * pairs + i];
        y = {fmaf(y.x, turn.x, -(y.y * turn.y)), fmaf(y.y, turn.x, y.x * turn.y)};
    }
    if (head < heads.queries) {
        float* query = queries + token * heads.queries * heads.dim + first;
        query[0] = y.x, query[pairs] = y.y;
    } else if (rows[token].role != PADS) {
        u32 kv_head = head - heads.queries - (is_value ? heads.kv : 0);
        u32 position = rows[token].position, within = position % BLOCK_TOKENS;
        float* to = cache + keys_at(table, layout, heads, layer, kv_head, rows[token].slot, position);
        to += is_value ? (BLOCK_TOKENS + within) * heads.dim + i : i * BLOCK_TOKENS + within;
        to[0] = y.x, to[is_value ? pairs : pairs * BLOCK_TOKENS] = y.y;
    }
}

// The matrix has the gate's rows and then those of the up projection.
KERNEL project_gated(const void* weights, WeightType type, const float* x, float* y, u32 columns,
                     u32 outputs, u32 count, u32 lanes) {
    u32 output = min(team_in_grid(), outputs - 1), token;
    float2 pair = multiply(weights, type, output, outputs + output, x, columns, count, lanes);
    if (output != team_in_grid() || !finishes_token(count, &token)) return;
    y[token * outputs + output] = pair.x / (1 + __expf(-pair.x)) * pair.y;
}

// y = W x, plus the old y if `adds`. When shards sum their y afterwards, only one of them adds.
KERNEL project_residual(const void* weights, WeightType type, const float* x, float* y, u32 columns,
                        u32 outputs, u32 count, u32 lanes, u32 adds) {
    u32 output = 2 * team_in_grid(), token;
    u32 first = min(output, outputs - 1), second = min(output + 1, outputs - 1);
    float2 pair = multiply(weights, type, first, second, x, columns, count, lanes);
    if (output >= outputs || !finishes_token(count, &token)) return;
    y += token * outputs + output;
    y[0] = pair.x + (adds ? y[0] : 0);
    if (output + 1 < outputs) y[1] = pair.y + (adds ? y[1] : 0);
}

// A tile in which no row samples gets zeros, and reads no weight.
KERNEL project_logits(const void* weights, WeightType type, const float* x, const Row* rows, float* y,
                      u32 columns, u32 outputs, u32 count, u32 lanes) {
    u32 output = 2 * team_in_grid(), token;
    u32 first = min(output, outputs - 1), second = min(output + 1, outputs - 1);
    bool samples = false;
#pragma unroll 1
    for (u32 i = 0; i < min(count, TILE_ROWS); i++) {
        samples |= rows[blockIdx.y * TILE_ROWS + i].role == SAMPLES;
    }
    float2 pair = {};
    if (samples) pair = multiply(weights, type, first, second, x, columns, count, lanes);
    if (output >= outputs || !finishes_token(count, &token)) return;
    y += token * outputs + output;
    y[0] = pair.x;
    if (output + 1 < outputs) y[1] = pair.y;
}

// ---- The rest: a block of threads for each row. ----

// Looks up each row's token, and works out its RoPE rotations for all layers. A token that is in
// another shard's part of the vocabulary gives zeros.
KERNEL embed(const void* weights, WeightType type, const Row* rows, const u32* tokens,
             const float* frequencies, float* x, float2* rotations, u32 columns, u32 pairs,
             u32 slot_tokens, u32 first_token, u32 vocabulary) {
    Row row = rows[blockIdx.x];
    size_t token = tokens[row.slot * slot_tokens + row.position] - first_token;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < columns; i += THREADS) {
        x[blockIdx.x * columns + i] = token < vocabulary ? weight_at(weights, type, token * columns + i) : 0;
    }
    if (threadIdx.x < pairs) {
        float2 turn;
        sincosf(row.position * frequencies[threadIdx.x], &turn.y, &turn.x);
        rotations[blockIdx.x * pairs + threadIdx.x] = turn;
    }
}

KERNEL rms_norm(const void* weights, WeightType type, const float* x, float* y, u32 columns,
                float epsilon) {
    x += blockIdx.x * columns, y += blockIdx.x * columns;
    float squares = 0;
    for (u32 i = threadIdx.x; i < columns; i += THREADS) squares = fmaf(x[i], x[i], squares);
    float scale = 1 / sqrtf(reduce_block(squares, Sum()) / columns + epsilon);
#pragma unroll 1
    for (u32 i = threadIdx.x; i < columns; i += THREADS) y[i] = x[i] * scale * weight_at(weights, type, i);
}

// One query head of one row, with a running softmax over THREADS positions at a time. For the scores a
// thread takes a position. For the values it takes one dimension of every `parts`-th position.
KERNEL attend(const float* __restrict__ queries, const Row* rows, const u32* table,
              const float* __restrict__ cache, float* __restrict__ y, Heads heads, CacheLayout layout,
              u32 layer) {
    __shared__ float weights[THREADS], totals[THREADS];
    __shared__ size_t values_at[THREADS];
    Row row = rows[blockIdx.y];
    u32 length = row.role == PADS ? 0 : row.position + 1;
    u32 kv_head = (heads.skipped + blockIdx.x) / heads.group;
    u32 own = (blockIdx.y * heads.queries + blockIdx.x) * heads.dim;
    u32 parts = THREADS / heads.dim, part = threadIdx.x / heads.dim, dimension = threadIdx.x % heads.dim;
    float scale = 1 / sqrtf(heads.dim), highest = -INFINITY, total = 0, sum = 0;

    for (u32 start = 0; start < length; start += THREADS) {
        u32 count = min(THREADS, length - start);
        float score = -INFINITY;
        if (threadIdx.x < count) {
            u32 position = start + threadIdx.x, within = position % BLOCK_TOKENS;
            size_t keys = keys_at(table, layout, heads, layer, kv_head, row.slot, position);
            values_at[threadIdx.x] = keys + (BLOCK_TOKENS + within) * heads.dim;
            const float *query = queries + own, *key = cache + keys + within;
            score = 0;
#pragma unroll 8
            for (u32 i = 0; i < heads.dim; i++) score = fmaf(query[i], key[i * BLOCK_TOKENS], score);
            score *= scale;
        }
        float new_highest = fmaxf(highest, reduce_block(score, Max()));
        if (start > 0) {
            float shrink = __expf(highest - new_highest);
            total *= shrink, sum *= shrink;
        }
        highest = new_highest;
        if (threadIdx.x < count) weights[threadIdx.x] = __expf(score - highest);
        __syncthreads();
        if (part < parts) {
#pragma unroll 4
            for (u32 i = part; i < count; i += parts) {
                total += weights[i];
                sum = fmaf(weights[i], cache[values_at[i] + dimension], sum);
            }
        }
        __syncthreads();
    }

    weights[threadIdx.x] = sum, totals[threadIdx.x] = total;
    __syncthreads();
    if (part > 0) return;
#pragma unroll 1
    for (u32 i = threadIdx.x + heads.dim; i < parts * heads.dim; i += heads.dim) {
        sum += weights[i], total += totals[i];
    }
    y[own + dimension] = length > 0 ? sum / total : 0;
}

__device__ u32 mix(u32 bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6b;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35;
    return bits ^ bits >> 16;
}

// The highest of logit / temperature plus this noise is a draw from their softmax. It depends on neither
// the batch nor the shards.
__device__ float gumbel_noise(Row row, u32 token) {
    u32 bits = mix(mix(mix(row.seed) + row.position) ^ mix(token));
    return -logf(-logf(((bits >> 9) + 0.5f) / (1 << 23)));
}

// The best token of each row in this shard's part of the vocabulary, and the first of equals.
KERNEL find_best(const float* __restrict__ logits, const Row* rows, Candidate* best, u32 first_token,
                 u32 vocabulary) {
    Row row = rows[blockIdx.x];
    float own_score = -INFINITY;
    u32 own = 0;
#pragma unroll 4
    for (u32 i = threadIdx.x; i < (row.role == SAMPLES ? vocabulary : 0); i += THREADS) {
        float score = logits[blockIdx.x * vocabulary + i];
        if (row.temperature > 0) score = fmaf(row.temperature, gumbel_noise(row, first_token + i), score);
        if (score > own_score) own_score = score, own = i;
    }
    float score = reduce_block(own_score, Max());
    // An index is exact as a float: the vocabulary has at most 2^24 tokens.
    float first = -reduce_block(own_score == score ? -float(own) : -INFINITY, Max());
    if (threadIdx.x == 0) best[blockIdx.x] = {score, first_token + u32(first)};
}

// A thread for each row. It appends the best of the shards' candidates to the row's sequence and moves
// the row on to it, so that the next decode step needs nothing from the host.
KERNEL advance(const Candidate* candidates, Row* rows, u32* tokens, u32* sampled, u32 count, u32 shards,
               u32 slot_tokens) {
    if (threadIdx.x >= count) return;
    Candidate best = candidates[threadIdx.x];
#pragma unroll 1
    for (u32 shard = 1; shard < shards; shard++) {
        Candidate other = candidates[shard * count + threadIdx.x];
        if (other.score > best.score) best = other;
    }
    sampled[threadIdx.x] = best.token;
    Row& row = rows[threadIdx.x];
    if (row.role == SAMPLES) tokens[row.slot * slot_tokens + ++row.position] = best.token;
}
