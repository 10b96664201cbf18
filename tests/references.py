"""Each method as loops over its equations. A clip is ``(time, row, col, dim)`` tokens or ``(time, dim)`` frames."""

import math
from itertools import combinations, product

import torch
import torch.nn.functional as F


def linear(layer, x):
    return layer.weight @ x + layer.bias


def mlp(layers, x):
    for layer in list(layers)[:-1:2]:
        x = linear(layer, x).clamp_min(0)
    return linear(layers[-1], x)


def layer_norm(layer, x):
    return (x - x.mean()) / ((x - x.mean()).square().mean() + 1e-5).sqrt() * layer.weight + layer.bias


def tmixer(neck, clip):
    out = clip.new_zeros(neck.out_frames, *clip.shape[1:])
    for row, col in product(range(clip.shape[1]), range(clip.shape[2])):
        u = torch.stack([f + mlp(neck.mix_frames, f) for f in clip[:, row, col].T]).T
        v = torch.stack([x + mlp(neck.mix_channels, x) for x in u])
        y = torch.stack([mlp(neck.merge_frames, x) for x in v.T]).T
        out[:, row, col] = torch.stack([x + mlp(neck.merge_channels, x) for x in y])
    return out


def with_cpe(head, clip):
    out, (rows, cols) = clip.clone(), clip.shape[1:3]
    if head.cpe is not None:
        out += head.cpe.bias
        for row, col, down, right in product(range(rows), range(cols), (-1, 0, 1), (-1, 0, 1)):
            if 0 <= row + down < rows and 0 <= col + right < cols:
                out[:, row, col] += head.cpe.weight[:, 0, down + 1, right + 1] * clip[:, row + down, col + right]
    return out.flatten(1, 2)


def attend(cross, token, others):
    """Return the weights over ``others``, and the residual."""

    def key(x):
        return layer_norm(cross.key_norm, linear(cross.key, x))

    scores = torch.stack([(key(token) @ key(other) / math.sqrt(cross.key_dim)).exp() for other in others])
    weights = scores / scores.sum()
    prototype = sum(weight * linear(cross.value, other) for weight, other in zip(weights, others, strict=True))
    return weights, prototype - linear(cross.value, token)


def sca(head, query, clips):
    query, clips, total = with_cpe(head, query), [with_cpe(head, clip) for clip in clips], 0
    for patch in range(query.shape[1]):
        rs = [attend(head.cross, query[i, patch], [x for c in clips for x in c[i]])[1] for i in range(len(query))]
        mean_square = sum(r @ r for r in rs) / len(rs)
        total += mean_square if head.distance == "per_frame" else (sum(rs) / len(rs)).square().sum()
    return -total / query.shape[1]


def cos(x, y, eps=0.01):
    return x @ y / (x.norm() * y.norm() + eps)


def frame_distances(query, clip, eps=0.01):
    return [[float(1 - cos(x, y, eps)) for y in clip] for x in query]


def mhm(query, clip, eps=0.01):
    return sum(map(min, frame_distances(query, clip, eps) + frame_distances(clip, query, eps)))


def pn(head, query, clips):
    if head.distance == "cosine":
        return sum(cos(query.mean(0), clip.mean(0)) for clip in clips) / len(clips)
    return -(query.mean(0) - sum(clip.mean(0) for clip in clips) / len(clips)).square().sum()


def otam_path(d, smoothing=0.1):
    def smin(*xs):
        return min(xs) - smoothing * math.log(sum(math.exp((min(xs) - x) / smoothing) for x in xs))

    e, last = [[0, *row, 0] for row in d], len(d[0]) + 1
    g = [[0.0] * (last + 1) for _ in d]
    for row, m in product(range(len(d)), range(1, last + 1)):
        moves = [g[row][m - 1]] + [g[row - 1][m - 1]] * (row > 0) + [g[row - 1][m]] * (row > 0 and m in (1, last))
        g[row][m] = e[row][m] + smin(*moves)
    return g[-1][-1]


def otam(head, query, clips):
    return -sum(otam_path(frame_distances(query, c)) + otam_path(frame_distances(c, query)) for c in clips) / len(clips)


def bimhm(head, query, clips):
    clips = [sum(clips) / len(clips)] if head.average_support else clips
    return -sum(mhm(query, clip) for clip in clips) / len(clips)


def with_positions(x):
    out = x.clone()
    for i, j in product(range(len(x)), range(x.shape[1])):
        out[i, j] += 0.1 * (math.cos if j % 2 else math.sin)(i / 10000 ** ((j - j % 2) / x.shape[1]))
    return out


def tuples(frames, size):
    return [torch.cat(chosen) for chosen in combinations(frames, size)]


def trx_branch(branch, size, query, clips):
    others = [each for clip in clips for each in tuples(with_positions(clip), size)]
    rs = [attend(branch.cross, each, others)[1] for each in tuples(with_positions(query), size)]
    return -sum(r @ r for r in rs) / len(rs)


def trx(head, query, clips):
    return sum(trx_branch(branch, size, query, clips) for branch, size in zip(head.branches, (2, 3), strict=True)) / 2


def strm_patches(part, frame):
    def span(at, side):
        return slice(at * side // 4, math.ceil((at + 1) * side / 4))

    cells = [frame[span(r, len(frame)), span(c, frame.shape[1])].amax((0, 1)) for r, c in product(range(4), repeat=2)]
    x, out = with_positions(torch.stack(cells)), 0
    for patch in x:
        weights = torch.stack([linear(part.ask, patch) @ linear(part.key, other) for other in x]).softmax(0)
        b = patch + part.gate * sum(w * linear(part.value, other) for w, other in zip(weights, x, strict=True))
        out = out + (b + mlp(part.refine, b)) / 16
    return out


def strm_parts(head, query, clips):
    def enriched(h):
        g = torch.stack([x + mlp(head.frames.mix_frames, x) for x in with_positions(h).T]).T
        return torch.stack([x + mlp(head.frames.mix_channels, x) for x in g])

    def similar(h):
        return [linear(head.similarity, pair).clamp_min(0) for pair in tuples(h, 2)]

    query, *clips = (torch.stack([strm_patches(head.patches, frame) for frame in clip]) for clip in (query, *clips))
    others = [z for clip in clips for z in similar(clip)]
    nearest = [min((z - other).norm().clamp_min(1e-6) for other in others) for z in similar(query)]
    return trx_branch(head.pairs, 2, enriched(query), list(map(enriched, clips))), -sum(nearest) / len(nearest)


def strm(head, query, clips):
    main, similarity = strm_parts(head, query, clips)
    return main + 0.1 * similarity


def ridge(tokens, frames, labels):
    """Score the clips after the labelled ones. Leave-one-out errors come from refitting, not the closed form."""
    n, half = len(labels), frames.shape[1] // 2
    cues = [frames.mean(1), tokens.std(1).mean((1, 2)), frames[:, half:].mean(1) - frames[:, :half].mean(1)]
    cues = [cue / cue.norm(dim=1, keepdim=True) for cue in cues]
    cues = [(cue - cue[:n].mean(0)) / (cue - cue[:n].mean(0)).norm(dim=1, keepdim=True) for cue in cues]
    y = F.one_hot(labels).double()
    y -= y.mean(0)
    mixes = [(3, 1, 0)] if n == y.shape[1] else [(a, b, 4 - a - b) for a in range(5) for b in range(5 - a)]
    scores, errors = [], []
    for mix in mixes:
        kernel = sum(w / 4 * cue @ cue.T for w, cue in zip(mix, cues, strict=True)) + 1

        def predict(rows, known, kernel=kernel):
            penalty = 0.1 * torch.eye(len(known), dtype=torch.float64)
            return kernel[rows][:, known] @ torch.linalg.solve(kernel[known][:, known] + penalty, y[known])

        scores.append(predict(list(range(n, len(frames))), list(range(n))))
        errors.append(sum((predict([i], [j for j in range(n) if j != i]) - y[i]).square().sum() for i in range(n)))
    weights = torch.stack(errors) ** (-n / 2)
    return sum(w * s for w, s in zip(weights / weights.sum(), scores, strict=True))


def mean(items):
    return sum(items) / len(items)


def gelu(x):
    return x * (1 + torch.erf(x / math.sqrt(2))) / 2


def cross_entropy(logits, truth):
    return math.log(sum(math.exp(each) for each in logits)) - float(logits[truth])


def each_row(function, layer, rows):
    return torch.stack([function(layer, row) for row in rows])


def pos(x, a=10, b=1):
    out = math.sqrt(x.shape[1] / a) * x
    for i, c in product(range(len(x)), range(x.shape[1])):
        out[i, c] += b * (math.cos if c % 2 else math.sin)(i / 10000 ** (2 * c / x.shape[1]))
    return out


def multi_head(asks, keys, values, heads):
    out, width = torch.zeros_like(asks), asks.shape[1] // heads
    for at, head in product(range(len(asks)), range(heads)):
        own = slice(head * width, (head + 1) * width)
        out[at, own] = (keys[:, own] @ asks[at, own] / math.sqrt(width)).softmax(0) @ values[:, own]
    return out


def mha(part, x):
    return each_row(linear, part.out, multi_head(*(x @ weight.T for weight in part.project.weight.chunk(3)), 8))


def attention_layer(part, x):
    return x + mha(part[1], each_row(layer_norm, part[0], x))


def block(part, x):
    return torch.stack(
        [y + linear(part.feed[3], gelu(linear(part.feed[0], y))) for y in attention_layer(part.attention, x)]
    )


def hyrsm_frames(head, clip):
    return attention_layer(head.within, pos(clip)).clamp_min(0)


def hyrsm(head, query, classes):
    clips = [mean([hyrsm_frames(head, clip) for clip in own]) for own in [*classes, [query]]]
    g = torch.stack([clip.mean(0) for clip in clips])
    related = each_row(layer_norm, head.across_norm, g + mha(head.across, g)).clamp_min(0)
    *s, q = ([linear(head.fuse, torch.cat([x, r])) for x in clip] for clip, r in zip(clips, related, strict=True))
    return [-mhm(q, each, eps=0) for each in s]


def convolve(layer, x):
    """A convolution of side 3 with zero padding, on ``(*cells, dim)``; depthwise if the layer is."""
    cells = x.shape[:-1]
    out = layer.bias.expand(*cells, -1).clone()
    for at, step in product(product(*map(range, cells)), product(range(3), repeat=len(cells))):
        source = tuple(a + s - 1 for a, s in zip(at, step, strict=True))
        if all(0 <= a < side for a, side in zip(source, cells, strict=True)):
            weight = layer.weight[(..., *step)]
            out[at] += weight @ x[source] if layer.groups == 1 else weight[:, 0] * x[source]
    return out


def molo_maps(head, clip):
    u = convolve(head.narrow, clip)
    return [convolve(head.shift, u[i + 1]) - u[i] for i in range(len(u) - 1)]


def molo_streams(head, clip):
    widen = head.widen.weight[..., 0, 0]
    g = [mean([(widen @ x + head.widen.bias).clamp_min(0) for x in m.flatten(0, 1)]) for m in molo_maps(head, clip)]
    streams = [(head.appearance, list(clip.mean((1, 2)))), (head.motion, g)]
    return [block(part.block, pos(torch.stack([part.token, *rows]))).clamp_min(0) for part, rows in streams]


def molo_prototypes(head, classes):
    return [list(map(mean, zip(*(molo_streams(head, clip) for clip in own), strict=True))) for own in classes]


def molo(head, query, classes):
    x, y = molo_streams(head, query)
    return [-mhm(x[1:], xs[1:]) - 0.3 * mhm(y[1:], ys[1:]) for xs, ys in molo_prototypes(head, classes)]


def molo_contrast(head, query, classes, truth):
    total, streams = 0, zip(*molo_prototypes(head, classes), strict=True)
    for part, z, prototypes in zip((head.appearance, head.motion), molo_streams(head, query), streams, strict=True):
        for pairs in ([(z[:1], s[1:]) for s in prototypes], [(s[:1], z[1:]) for s in prototypes]):
            total += cross_entropy([-part.temperature * sum(frame_distances(*pair)[0]) for pair in pairs], truth)
    return total


def clipfsar(head, query, classes, names):
    q, logits = block(head.block, query), []
    for own, name in zip(classes, names, strict=True):
        s = block(head.block, torch.stack([*mean(own), name]))[:-1]
        logits.append(-otam_path(frame_distances(q, s), 0.5) - otam_path(frame_distances(s, q), 0.5))
    if not head.name_weight:
        return logits
    text = torch.stack([head.temperature * cos(query.mean(0), name, eps=0) for name in names]).softmax(0)
    shot = (torch.tensor(logits, dtype=torch.float64) / 8).softmax(0)
    return (text**head.name_weight * shot ** (1 - head.name_weight)).log().tolist()


def d2st(head, query, clips):
    return -mhm(query, mean(clips), eps=0)


def deformable(part, tokens, side, heads):
    """Attention on one clip's ``(time, token, dim)``, with the library's trilinear interpolation."""
    e = each_row(layer_norm, part.norm, tokens.flatten(0, 1))
    q = each_row(linear, part.ask, e)
    volumes = (x.view_as(tokens)[:, -side * side :].unflatten(1, (side, side)).chunk(heads, -1) for x in (q, e))
    kernel, stride, groups = part.gather.kernel_size, part.gather.stride, []
    for asks, own in zip(*volumes, strict=True):
        grid, read = [(cells - k) // s + 1 for cells, k, s in zip(own.shape, kernel, stride, strict=False)], []
        for point in product(*map(range, grid)):
            window = asks[tuple(slice(j * s, j * s + k) for j, s, k in zip(point, stride, kernel, strict=True))]
            gathered = (window * part.gather.weight[:, 0].movedim(0, -1)).sum((0, 1, 2)) + part.gather.bias
            delta = part.offset[2].weight @ gelu(layer_norm(part.offset[0], gathered))
            at = [(2 * j + 1) / n - 1 + min(1, 2 / n) * d.tanh() for j, n, d in zip(point, grid, delta, strict=True)]
            place = torch.stack(at[::-1]).view(1, 1, 1, 1, 3)
            read.append(F.grid_sample(own.movedim(-1, 0)[None], place, align_corners=True).flatten())
        groups.append(torch.stack(read))
    r = torch.cat(groups, dim=1)
    attended = multi_head(q, each_row(linear, part.key, r), each_row(linear, part.value, r), heads)
    return each_row(linear, part.out, attended).view_as(tokens)


def adapter(part, tokens, side, heads, for_vit):
    activation = gelu if for_vit else lambda x: x
    y = activation(each_row(linear, part.down, tokens.flatten(0, 1))).unflatten(0, tokens.shape[:2])
    y[:, -side * side :] += convolve(part.position, y[:, -side * side :].unflatten(1, (side, side))).flatten(1, 2)
    z = y + (deformable(part.spatial, y, side, heads) + deformable(part.temporal, y, side, heads)) / 2
    return tokens + activation(each_row(linear, part.up, gelu(z).flatten(0, 1))).view_as(tokens)


def team_gathered(head, clip):
    z = each_row(layer_norm, head.norm, with_positions(clip))
    return torch.stack([(z @ layer_norm(head.norm, u) / math.sqrt(len(u) / 8)).softmax(0) @ z for u in head.patterns])


def team(head, query, classes):
    def tokens(change):
        return torch.stack([(x + mlp(head.feed, x)).clamp_min(0) for x in head.patterns + change])

    def apart(sign, own, other):
        cosines = torch.stack([cos(x, y, 0) for x, y in zip(tokens(sign * own), tokens(sign * other), strict=True)])
        return tokens(sign * (own + cosines[:, None] * (own - other)))

    def distance(one, other):
        return sum(1 - cos(x, y, 0) for x, y in zip(one, other, strict=True))

    a, labels = [team_gathered(head, mean(clips)) for clips in classes], range(len(classes))
    q = {sign: tokens(sign * team_gathered(head, query)) for sign in (1, -1)}
    s = {sign: [mean([apart(sign, a[c], a[o]) for o in labels if o != c]) for c in labels] for sign in (1, -1)}
    negative = [mean([max(distance(s[i][o], q[-i]) for o in labels if o != c) for i in (1, -1)]) for c in labels]
    return [-distance(s[1][c], q[1]) - negative[c] for c in labels]
