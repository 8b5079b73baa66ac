"""The queue between two clocks, in Amaranth's simulator."""

import itertools
import random

import pytest
from amaranth.hdl import ClockDomain, Module
from amaranth.sim import Simulator

from flimfpga.firmware.gateware.crossing import CrossingQueue

DEPTH, ENTRIES = 16, 300
PERIODS = [(10e-9, 10.5e-9), (10.02e-9, 10e-9), (3e-9, 17e-9), (17e-9, 3e-9)]


class Bench:
    def __init__(self, periods, always_ready=False):
        self.m, self.always_ready = Module(), always_ready
        self.m.domains += (domains := [ClockDomain("near"), ClockDomain("far")])
        self.queue = CrossingQueue(16, DEPTH, writer="near", reader="far", always_ready=always_ready)
        self.m.submodules.queue, self.domains, self.periods = self.queue, domains, periods
        self.received, self.refusals, self.fullest = [], 0, 0

    async def put(self, ctx, entries):
        for entry in entries:
            while not ctx.get(self.queue.room):
                self.refusals += 1
                await ctx.tick("near")
            ctx.set(self.queue.entry, entry)
            ctx.set(self.queue.put, 1)
            await ctx.tick("near")
            ctx.set(self.queue.put, 0)
            self.fullest = max(self.fullest, ctx.get(self.queue.level))

    def run(self, writer, readiness):
        out = self.queue.out

        async def reader(ctx):
            for ready in readiness:
                if not self.always_ready:
                    ctx.set(out.ready, ready)
                *_, valid, payload = await ctx.tick("far").sample(out.valid, out.payload)
                self.received += [payload] * (valid and ready)

        simulator = Simulator(self.m)
        for domain, period in zip(self.domains, self.periods, strict=True):
            simulator.add_clock(period, domain=domain)
        simulator.add_testbench(writer)
        simulator.add_testbench(reader)
        simulator.run_until(8 * ENTRIES * max(self.periods))


@pytest.mark.parametrize("periods", PERIODS)
def test_every_entry_arrives_once_and_in_order_through_stalls(periods):
    bench, chance = Bench(periods), random.Random(0)

    async def writer(ctx):
        await bench.put(ctx, range(ENTRIES))

    bench.run(writer, itertools.chain([False] * 400, (chance.random() < 0.4 for _ in itertools.count())))
    assert bench.received == list(range(ENTRIES))
    assert bench.refusals
    assert DEPTH - 2 <= bench.fullest <= DEPTH


@pytest.mark.parametrize("periods", PERIODS)
def test_only_a_writer_that_is_faster_than_the_reader_is_refused(periods):
    bench = Bench(periods, always_ready=True)

    async def writer(ctx):
        await ctx.tick("near")
        await bench.put(ctx, range(2 * ENTRIES))

    bench.run(writer, itertools.repeat(True))
    assert bench.received == list(range(2 * ENTRIES))
    assert bool(bench.refusals) == (periods[0] < periods[1])


@pytest.mark.parametrize("periods", PERIODS)
def test_a_reset_of_both_sides_empties_it(periods):
    bench = Bench(periods)

    async def writer(ctx):
        await bench.put(ctx, range(25))
        for level in 1, 0:
            for domain in bench.domains:
                ctx.set(domain.rst, level)
            await ctx.delay(4 * max(periods))
        await bench.put(ctx, range(100, 140))

    bench.run(writer, itertools.chain([False] * 400, itertools.repeat(True)))
    assert bench.received == list(range(100, 140))
