-- Matches an upload that holds a payment card's number: 13 to 19 digits that pass Luhn's check.
-- A rule calls it with `lua:luhn.lua;`.

function init(args)
  return { ["http.request_body"] = tostring(true) }
end

local function passes_luhn(digits)
  local sum = 0
  for place = 1, #digits do
    local digit = tonumber(digits:sub(-place, -place)) * (2 - place % 2)
    sum = sum + digit // 10 + digit % 10
  end
  return sum % 10 == 0
end

function match(args)
  for digits in args["http.request_body"]:gmatch(("%d"):rep(13) .. "+") do
    if #digits <= 19 and passes_luhn(digits) then return 1 end
  end
  return 0
end
