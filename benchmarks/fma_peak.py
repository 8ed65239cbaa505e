"""The limit of any float32 product: fused multiply-adds that touch no memory."""


def fma_peak(flops, threads):
    """A call that does `flops` of them, counted two apiece, on the target that evenflame uses."""
    import evenflame
    from evenflame._codegen import builder as code
    from evenflame._codegen.program import Program
    from evenflame._codegen.targets import host_target

    target, task_count = host_target(), 16 * threads
    lanes, chain_count = target.lanes(code.F32), target.registers * 3 // 4

    @code.kernel
    def spin(steps):
        for task in code.tasks():
            factor = (1 / (task + 2).to(code.F32)).splat(lanes)
            chains = [code.Variable(factor + start) for start in range(chain_count)]
            for _ in code.loop(steps):
                for chain in chains:
                    chain.value = code.fma(factor, factor, chain.value)
            for at, chain in enumerate(chains):
                code.scratch(code.F32)[code.Span(at * lanes, lanes)] = chain.value

    evenflame.set_num_threads(threads)
    plan, steps = code.Plan(target), int(flops) // (2 * lanes * chain_count * task_count)
    plan.launch(spin(steps), tasks=task_count, cost=steps * chain_count, scratch=chain_count * target.vector_bytes)
    return Program(plan, 0).run
