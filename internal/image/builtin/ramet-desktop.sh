#!/bin/bash
# The desktop's screen, mouse and keyboard, for the SDKs and MCP. It ends with 2 for a bad argument, and with 3 if there is no display.
# Callers outlive the image that they were written for, so verbs and arguments are only added.
export DISPLAY=${DISPLAY:-:0} NO_AT_BRIDGE=1 LC_ALL=C.UTF-8

refuse() {
  echo "$1" >&2
  exit 2
}

on_display() {
  "$@" && return
  xdpyinfo >/dev/null 2>&1 && exit 1
  echo "the display $DISPLAY is not running; start it with the command: ramet-desktop start" >&2
  exit 3
}

await() {
  for _ in {1..600}; do if "$@" >/dev/null 2>&1; then return; else sleep 0.1; fi; done
  echo "gave up waiting for: $*" >&2
  exit 1
}

detach() { setsid "$@" </dev/null >>/tmp/desktop.log 2>&1 & }

listens() { : <>"/dev/tcp/127.0.0.1/$1"; }

has_desktop() { xdotool search --onlyvisible --class xfdesktop && xdotool search --onlyvisible --class xfce4-panel; }

check_points() {
  local size
  size=$(on_display xdotool getdisplaygeometry) || exit
  while [ $# -gt 0 ]; do
    [[ $1,$2 =~ ^[0-9]{1,5},[0-9]{1,5}$ && $((10#$1)) -lt ${size% *} && $((10#$2)) -lt ${size#* } ]] || refuse "the point $1, $2 is not on the screen, which is ${size/ / by }"
    shift 2
  done
}

check_count() { [[ $1 =~ ^([1-9][0-9]?|100)$ ]] || refuse "a count must be from 1 to 100, not $1"; }

declare -A buttons=([left]=1 [middle]=2 [right]=3) wheels=([up]=4 [down]=5 [left]=6 [right]=7)
declare -A aliases=([ctrl]=Control_L [control]=Control_L [alt]=Alt_L [shift]=Shift_L [meta]=Super_L [super]=Super_L [cmd]=Super_L [win]=Super_L
  [enter]=Return [esc]=Escape [del]=Delete [pageup]=Prior [pagedown]=Next [arrowup]=Up [arrowdown]=Down [arrowleft]=Left [arrowright]=Right)

# Prints a combination in X's names. xdotool would pass over a name that it does not know, and press the rest.
keysyms() {
  local rest=$1+ name found all=
  [[ $1 =~ ^([^+]+\+)*([^+]+|\+)$ ]] || refuse "there is no key ${1@Q}"
  while [ -n "$rest" ]; do
    name=${rest:1} name=${rest:0:1}${name%%+*} rest=${rest:${#name}+1}
    if [[ $name == [[:punct:]] ]]; then
      printf -v found 'U%04X' "'$name"
    elif [[ $name == [[:alpha:]] && -n $all ]]; then
      found=$(grep -m1 -xF -e "${name,}" /usr/share/ramet/keys) # ctrl+A means no Shift.
    else
      found=${aliases[${name,,}]:-$(grep -m1 -xF -e "$name" /usr/share/ramet/keys || grep -m1 -ixF -e "$name" /usr/share/ramet/keys)}
    fi
    [[ -n $found && $name != *$'\n'* ]] || refuse "there is no key ${name@Q}; names are such as a, Enter, Tab, Page_Down, F5 and ctrl+shift+t"
    all+=+$found
  done
  echo "${all:1}"
}

verb=${1:-}
shift
case $verb in
start)
  [[ ${1:-1280x800} =~ ^[1-9][0-9]{2,3}x[1-9][0-9]{2,3}$ ]] || refuse "a size is such as 1280x800"
  if ! xdpyinfo >/dev/null 2>&1; then
    rm -f "/tmp/.X${DISPLAY#:}-lock"
    detach Xvfb "$DISPLAY" -screen 0 "${1:-1280x800}x24" -nolisten tcp -noreset
    await xdpyinfo
    detach dbus-launch --exit-with-x11 xfce4-session
  fi
  await has_desktop
  ;;
view)
  on_display xdpyinfo >/dev/null
  exec 9>/dev/shm/desktop-view && flock 9
  listens 5900 2>/dev/null || detach x11vnc -quiet -localhost -forever -shared -nopw -noipv6 -rfbport 5900 9>&-
  listens 6080 2>/dev/null || detach websockify --web /usr/share/novnc 127.0.0.1:6080 127.0.0.1:5900 9>&-
  await listens 5900
  await listens 6080
  ;;
screenshot)
  [[ ${1:-png} =~ ^(png|jpg)$ ]] || refuse "the format must be png or jpg"
  file=/dev/shm/screenshot-$$.${1:-png}
  trap 'rm -f "$file"' EXIT
  on_display scrot --silent --pointer --overwrite --quality 80 "$file"
  cat "$file"
  ;;
size) on_display xdotool getdisplaygeometry ;;
move) check_points "$1" "$2" && on_display xdotool mousemove "$1" "$2" ;;
click)
  [ -n "${buttons[${3:-none}]}" ] || refuse "the button must be left, middle or right"
  check_count "$4" && check_points "$1" "$2" && on_display xdotool mousemove "$1" "$2" click --repeat "$4" --delay 30 "${buttons[$3]}"
  ;;
drag)
  check_points "$1" "$2" "$3" "$4" # Programs begin a drag only after a move with the button down.
  on_display xdotool mousemove "$1" "$2" mousedown 1 sleep 0.05 mousemove $(((10#$1 + 10#$3) / 2)) $(((10#$2 + 10#$4) / 2)) sleep 0.05 mousemove "$3" "$4" sleep 0.05 mouseup 1
  ;;
scroll)
  [ -n "${wheels[${3:-none}]}" ] || refuse "the direction must be up, down, left or right"
  check_count "$4" && check_points "$1" "$2" && on_display xdotool mousemove "$1" "$2" click --repeat "$4" --delay 10 "${wheels[$3]}"
  ;;
type) on_display xdotool type --delay 12 -- "$1" ;;
press)
  combinations=()
  for each in "$@"; do combinations+=("$(keysyms "$each")") || exit; done
  [ $# -gt 0 ] || refuse "name a key"
  on_display xdotool key -- "${combinations[@]}"
  ;;
open)
  on_display xdpyinfo >/dev/null
  detach chromium -- "$1"
  await xdotool search --onlyvisible --name ' - Chromium$'
  ;;
*) refuse "usage: ramet-desktop start [WIDTHxHEIGHT] | view | screenshot [png|jpg] | size | move X Y | click X Y BUTTON COUNT | drag X Y X Y | scroll X Y DIRECTION COUNT | type TEXT | press KEYS... | open URL" ;;
esac
