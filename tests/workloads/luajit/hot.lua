-- usage: luajit hot.lua CPU_SECONDS
local ffi = require("ffi")
ffi.cdef("int getpid(void);")

local function hot_a(n, x)
  for _ = 1, n do x = (x * 75 + 74) % 65537 end
  return x
end

local function hot_b(n, x)
  for _ = 1, n do x = (x * 75 + 73) % 65537 end
  return x
end

local function driver(seconds)
  local stop, x = os.clock() + seconds, 1
  while os.clock() < stop do x = hot_b(100000, hot_a(300000, x)) end
  return x
end

print("START " .. ffi.C.getpid())
io.stdout:flush()
driver(tonumber(arg[1]))
