#!/bin/sh
# Makes image.tar, a root file system with a shell, this machine's Java and the jars in the folder $1.
set -eu
# The container's user need not be this one.
umask 022
mkdir -p root/bin root/etc root/opt/kafka root/tmp
chmod 1777 root/tmp
echo '127.0.0.1 localhost' > root/etc/hosts
cp -R "$1" root/opt/kafka/libs

cp "$(command -v busybox)" root/bin/busybox
for applet in cat dirname ls mkdir ps rm sh sleep; do
    ln -s busybox "root/bin/$applet"
done

# The compiler and zipfs are for one-file programs.
modules=java.se,jdk.unsupported,jdk.management,jdk.crypto.ec,jdk.security.auth,jdk.compiler,jdk.zipfs
jlink --add-modules "$modules" --no-header-files --no-man-pages --output root/opt/java >&2
# A class archive only speeds up each start.
root/opt/java/bin/java -Xshare:dump > /dev/null || true

libraries() {
    ldd "$@" 2> /dev/null | grep -v -e ':$' -e '/root/opt/java/' | grep -o '/[^ ]*'
}
libc_dir=$(dirname "$(libraries root/opt/java/bin/java | grep '/libc\.')")
{
    libraries root/bin/busybox root/opt/java/bin/java root/opt/java/lib/server/libjvm.so
    for name in java jimage net nio zip; do
        libraries "root/opt/java/lib/lib$name.so"
    done
    # The native compression codecs in the jars link to these.
    ls "$libc_dir"/libpthread.so.0 "$libc_dir"/libdl.so.2 "$libc_dir"/librt.so.1 || true
    # Without it Java garbles arguments and file names that are not ASCII.
    find /usr/lib/locale/C.utf8 /usr/lib/locale/C.UTF-8 -type f 2> /dev/null || true
} | sort -u | while read -r file; do
    mkdir -p "root$(dirname "$file")"
    cp -L "$file" "root$file"
done

tar -c -f image.tar --owner=0 --group=0 -C root .
