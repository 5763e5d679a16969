<?php // usage: php FLAGS hot.php CPU_SECONDS
function hot_a(int $n, int $x): int {
    for ($i = 0; $i < $n; $i++) $x = ($x * 75 + 74) & 0xffff;
    return $x;
}

function hot_b(int $n, int $x): int {
    for ($i = 0; $i < $n; $i++) $x = ($x * 75 + 73) & 0xffff;
    return $x;
}

function cpu_seconds(): float {
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_utime.tv_usec'] / 1e6;
}

function driver(float $seconds): int {
    $end = cpu_seconds() + $seconds;
    $x = 1;
    while (cpu_seconds() < $end) $x = hot_b(1000000, hot_a(3000000, $x));
    return $x;
}

echo "START ", getmypid(), "\n";
driver((float)$argv[1]);
