#!/bin/sh
# Readies the tree that base.sh has made, in ./root, as a desktop.
set -eu
chmod 755 root/usr/local/bin/ramet-desktop

# The sandbox is the boundary, and has no GPU.
cat >root/etc/chromium.d/ramet <<'EOF'
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox --test-type --disable-gpu --no-first-run --no-default-browser-check --password-store=basic"
export CHROMIUM_FLAGS="$CHROMIUM_FLAGS --disable-background-networking --disable-component-update --disable-sync --start-maximized"
EOF
chroot root dbus-uuidgen >root/etc/machine-id
# A plain background makes a screenshot small, and easy to read.
rm -r root/usr/share/backgrounds
xfce=root/etc/xdg/xfce4
echo WebBrowser=chromium >$xfce/helpers.rc
echo TerminalEmulator=xfce4-terminal >>$xfce/helpers.rc
cp $xfce/panel/default.xml $xfce/xfconf/xfce-perchannel-xml/xfce4-panel.xml
echo '<channel name="xfwm4" version="1.0"><property name="general" type="empty"><property name="use_compositing" type="bool" value="false"/></property></channel>' \
  >$xfce/xfconf/xfce-perchannel-xml/xfwm4.xml

# Where E2B's clients look for it.
mkdir -p root/opt
ln -s /usr/share/novnc root/opt/noVNC
mkdir -p root/usr/share/ramet root/tmp/.X11-unix
chmod 1777 root/tmp/.X11-unix
sed -En 's/^#define (XF86)?XK_([A-Za-z0-9_]+).*/\1\2/p' root/usr/include/X11/keysymdef.h root/usr/include/X11/XF86keysym.h >root/usr/share/ramet/keys
