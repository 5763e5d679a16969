# usage: ruby --yjit --yjit-perf hot.rb CPU_SECONDS
def hot_a(n, x)
  while n > 0 do x = (x * 75 + 74) & 0xffff; n -= 1 end
  x
end

def hot_b(n, x)
  while n > 0 do x = (x * 75 + 73) & 0xffff; n -= 1 end
  x
end

def driver(x) = hot_b(30_000, hot_a(90_000, x))

def cpu_seconds = Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID)

puts "START #{Process.pid}"
$stdout.flush
stop, x = cpu_seconds + ARGV[0].to_f, 1
x = driver(x) while cpu_seconds < stop
