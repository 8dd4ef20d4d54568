-- Matches a number of Visa, Mastercard, American Express, Discover, JCB or UnionPay that passes Luhn's check.

local SHAPES = {
  "()([2-6]%d%d%d[ -]?%d%d%d%d[ -]?%d%d%d%d[ -]?%d%d%d%d)()",
  "()(3[47]%d%d[ -]?%d%d%d%d%d%d[ -]?%d%d%d%d%d)()",
}

-- The ranges of the first four digits of 16.
local ISSUERS = { { 2221, 2720 }, { 3528, 3589 }, { 4000, 4999 }, { 5100, 5599 }, { 6011, 6011 }, { 6200, 6299 }, { 6440, 6599 } }

function init(args)
  return { ["http.request_text"] = tostring(true) }
end

local function has_issuer(digits)
  local first = tonumber(digits:sub(1, 4))
  for _, range in ipairs(ISSUERS) do
    if range[1] <= first and first <= range[2] then return true end
  end
  return #digits == 15
end

local function passes_luhn(digits)
  local sum = 0
  for place = 1, #digits do
    local digit = (digits:byte(-place) - 48) * (2 - place % 2)
    sum = sum + digit // 10 + digit % 10
  end
  return sum % 10 == 0
end

-- A card's groups are set apart in one way, and are no part of a longer number, a fraction or a list of numbers.
local function stands_alone(text, from, number, to)
  local _, gaps = number:gsub("[ -]", "")
  local before, after = text:sub(math.max(from - 2, 1), from - 1), text:sub(to, to + 5)
  if before:find("[%w._-]$") or after:find("^%w") or after:find("^[.-]%d") then return false end
  return gaps == 0 or (gaps == (#number - gaps == 16 and 3 or 2) and not before:find("%d $") and not after:find("^ %d%d%d%d%D"))
end

function match(args)
  local text = args["http.request_text"]
  for _, shape in ipairs(SHAPES) do
    for from, number, to in text:gmatch(shape) do
      local digits = number:gsub("[ -]", "")
      if has_issuer(digits) and passes_luhn(digits) and stands_alone(text, from, number, to) then return 1 end
    end
  end
  return 0
end
