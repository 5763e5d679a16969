%% usage: erl +JPperf true -noshell -run hot main CPU_SECONDS
-module(hot).
-export([main/1]).

hot_a(0, X) -> X;
hot_a(N, X) -> hot_a(N - 1, (X * 75 + 74) band 16#ffff).

hot_b(0, X) -> X;
hot_b(N, X) -> hot_b(N - 1, (X * 75 + 73) band 16#ffff).

cpu_seconds() -> element(1, statistics(runtime)) / 1000.

driver(End, X) ->
    case cpu_seconds() < End of
        true -> driver(End, hot_b(1000000, hot_a(3000000, X)));
        false -> X
    end.

main([Seconds]) ->
    io:format("START ~s~n", [os:getpid()]),
    driver(cpu_seconds() + list_to_float(Seconds), 1),
    halt().
