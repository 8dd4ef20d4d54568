-- Matches an IBAN of a European or Middle Eastern country that has the right length and check digits (ISO 13616).

local LENGTHS = {
  ad = 24, ae = 23, at = 20, be = 16, bg = 22, ch = 21, cy = 28, cz = 24, de = 22, dk = 18, ee = 20, es = 24,
  fi = 18, fr = 27, gb = 22, gi = 23, gr = 27, hr = 21, hu = 28, ie = 22, il = 23, is = 26, it = 27, li = 21,
  lt = 20, lu = 20, lv = 21, mc = 27, mt = 31, nl = 18, no = 15, pl = 28, pt = 25, qa = 29, ro = 24, rs = 22,
  sa = 24, se = 24, si = 19, sk = 24, sm = 27, tr = 26, ua = 29,
}

function init(args)
  return { ["http.request_text"] = tostring(true) }
end

local function is_valid(iban)
  local moved, rest = iban:sub(5) .. iban:sub(1, 4), 0
  for place = 1, #moved do
    local value = tonumber(moved:sub(place, place), 36)
    rest = (rest * (value < 10 and 10 or 100) + value) % 97
  end
  return rest == 1
end

-- Most of an account's characters are digits, which tells it from a hash or a name.
local function is_account(written, length)
  local iban = written:gsub(" ", "")
  local _, letters = iban:sub(5):gsub("%l", "")
  return #iban == length and iban:find("^%w+$") and letters <= 5 and is_valid(iban)
end

function match(args)
  local text = args["http.request_text"]
  for from, country in text:gmatch("()(%l%l)%d%d") do
    local length = LENGTHS[country]
    if length and not text:sub(from - 1, from - 1):find("%w") then
      local to = from + length + (text:sub(from + 4, from + 4) == " " and (length - 1) // 4 or 0)
      if not text:sub(to, to):find("%w") and is_account(text:sub(from, to - 1), length) then return 1 end
    end
  end
  return 0
end
