"""Each strategy's rule, written as plainly as it is stated. A pack is a list of sample numbers."""

from fractions import Fraction


def packs_of(plan):
    packs = [[] for _ in range(plan.packs)]
    for sample, pack in zip(plan.pieces.sample.tolist(), plan.pack.tolist(), strict=True):
        packs[pack].append(sample)
    return packs


def sequential(lengths, budget):
    packs = []
    for sample, length in enumerate(lengths):
        if length <= budget:
            if not packs or sum(lengths[each] for each in packs[-1]) + length > budget:
                packs.append([])
            packs[-1].append(sample)
    return packs


def bfd(lengths, budget):
    packs, rooms, changed = [], [], []
    for turn, sample in enumerate(sorted(range(len(lengths)), key=lambda each: -lengths[each])):
        if lengths[sample] <= budget:
            fitting = [pack for pack, room in enumerate(rooms) if room >= lengths[sample]]
            best = min(fitting, key=lambda pack: (rooms[pack], changed[pack]), default=len(packs))
            if best == len(packs):
                packs, rooms, changed = [*packs, []], [*rooms, budget], [*changed, 0]
            packs[best].append(sample)
            rooms[best], changed[best] = rooms[best] - lengths[sample], turn
    return [sorted(pack) for pack in packs]


def cosmos(lengths, budget, lookahead, cap=None):
    queue, packs = list(range(len(lengths))), []
    while queue:
        pack, aside = [], []
        while queue and len(aside) < lookahead and len(pack) != cap:
            sample = queue.pop(0)
            if sum(lengths[each] for each in pack) + lengths[sample] < budget:
                pack.append(sample)
            elif pack:
                aside.append(sample)
        queue = aside + queue
        packs += [pack] if pack else []
    return packs


def bagel(lengths, budget):
    scale, queue, buffer, packs = Fraction(budget, 36_864), list(range(len(lengths))), [], [[]]
    while queue or buffer:
        used = sum(lengths[each] for each in packs[-1])
        from_buffer = bool(buffer) and used < 16_384 * scale
        if not from_buffer and not queue:
            packs.append([])
            continue
        sample = (buffer if from_buffer else queue).pop(0)
        if lengths[sample] > 16_384 * scale:
            continue
        if used + lengths[sample] > budget:
            if len(buffer) < 50 and not from_buffer:
                buffer.append(sample)
            else:
                packs.append([])
            continue
        packs[-1].append(sample)
        if used + lengths[sample] >= 32_768 * scale:
            packs.append([])
    return [sorted(pack) for pack in packs if pack]
