# usage: ENABLE_JITPROFILING=1 julia hot.jl CPU_SECONDS
@noinline function hot_a(n, x)
    for _ in 1:n
        x = xor(x * 1103515245 + 12345, x >>> 7)
    end
    x
end

@noinline function hot_b(n, x)
    for _ in 1:n
        x = xor(x * 1103515245 + 54321, x >>> 7)
    end
    x
end

cpu_seconds() = ccall(:clock, Clong, ()) / 1e6

@noinline function driver(seconds)
    stop, x = cpu_seconds() + seconds, 1
    while cpu_seconds() < stop
        x = hot_b(1000000, hot_a(3000000, x))
    end
    x
end

println("START ", getpid())
flush(stdout)
driver(parse(Float64, ARGS[1]))
