-- Runs before each script. It removes what reaches outside or escapes the budgets, and puts the
-- pattern functions on `search`, whose time is bounded.
local search = ...
local rep, sub, concat, pack, unpack = string.rep, string.sub, table.concat, table.pack, table.unpack

-- A protected call would catch the error that ends a run, and finalisers run with no budget.
load, loadfile, dofile, print, warn, pcall, xpcall, collectgarbage, setmetatable = nil
string.dump, math.random, math.randomseed, table.move = nil

function string.rep(text, count, separator)
  return #text + #(separator or "") == 0 and "" or rep(text, count, separator)
end

local function position(text, start)
  start = start or 1
  return start < 0 and math.max(#text + start + 1, 1) or math.max(start, 1)
end

local function captures(text, found)
  if found.n > 2 then return unpack(found, 3, found.n) end
  return sub(text, found[1], found[2])
end

-- As in Lua, a match may not be empty where the last one ended.
local function each(text, pattern, start)
  local last
  return function()
    local found = pack(search(text, pattern, start))
    if found[1] and found[2] == last then found = pack(search(text, pattern, start + 1)) end
    if not found[1] then return nil end
    start, last = found[2] + 1, found[2]
    return found
  end
end

function string.find(text, pattern, start, plain)
  return search(text, pattern, position(text, start), plain and true)
end

function string.match(text, pattern, start)
  local found = pack(search(text, pattern, position(text, start)))
  if not found[1] then return nil end
  return captures(text, found)
end

function string.gmatch(text, pattern, start)
  local next_match = each(text, sub(pattern, 1, 1) == "^" and "%" .. pattern or pattern, position(text, start))
  return function()
    local found = next_match()
    if found then return captures(text, found) end
  end
end

local function substitute(text, found, replacement)
  if type(replacement) == "function" then return replacement(captures(text, found)) end
  if type(replacement) == "table" then return replacement[captures(text, found)] end
  return string.gsub(tostring(replacement), "%%(.)", function(escaped)
    if escaped == "%" then return "%" end
    if escaped == "0" then return sub(text, found[1], found[2]) end
    return (select(tonumber(escaped), captures(text, found)))
  end)
end

function string.gsub(text, pattern, replacement, most)
  most = math.min(most or math.huge, sub(pattern, 1, 1) == "^" and 1 or math.huge)
  local parts, count, copied = {}, 0, 0
  for found in each(text, pattern, 1) do
    if count >= most then break end
    parts[#parts + 1] = sub(text, copied + 1, found[1] - 1)
    parts[#parts + 1] = substitute(text, found, replacement) or sub(text, found[1], found[2])
    count, copied = count + 1, found[2]
  end
  return concat(parts) .. sub(text, copied + 1), count
end
