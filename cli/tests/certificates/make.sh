#!/bin/sh
# Fills the current directory with certificates, keys and stores in the shapes that Kafka guides
# produce. It takes OpenSSL from 1.1.1 on, and keytool from Java 8 on.
set -eu
export LC_ALL=C.UTF-8
password=open-sesame
accents='clé secrète'

ec_key() { openssl genpkey -algorithm EC -pkeyopt "ec_paramgen_curve:$2" -out "$1.key"; }

# request KEY NAME: for the next certificate.
request() { openssl req -new -key "$1.key" -subj "/CN=$2" -out request.csr; }

# issue NAME EXTENSIONS OPTIONS...: answers the last request.
issue() {
    name=$1
    printf '%b\n' "$2" >extensions.cnf
    shift 2
    openssl x509 -req -in request.csr -days 30 -extfile extensions.cnf -out "$name.crt" "$@"
}

# by CA NAME EXTENSIONS OPTIONS...
by() {
    ca=$1
    shift
    issue "$@" -CA "$ca.crt" -CAkey "$ca.key" -CAcreateserial
}

# v1_by CA NAME
v1_by() {
    is_v1() { openssl x509 -in "$1.crt" -noout -text | grep -q 'Version: 1 '; }
    openssl x509 -req -in request.csr -days 30 -CA "$1.crt" -CAkey "$1.key" -CAcreateserial \
        -out "$2.crt"
    # From 3.2 on, OpenSSL must be asked.
    is_v1 "$2" || openssl req -in request.csr -x509v1 -config /dev/null -days 30 -CA "$1.crt" \
        -CAkey "$1.key" -out "$2.crt"
    is_v1 "$2"
}

# pkcs8 NAME OPTIONS...
pkcs8() {
    name=$1
    shift
    openssl pkcs8 -topk8 -in app.key -passout "pass:$password" -out "$name.key" "$@"
}

# pkcs12 NAME OPTIONS...
pkcs12() {
    name=$1
    shift
    openssl pkcs12 -export -in app.crt -inkey app.key -certfile issuers.pem \
        -passout "pass:$password" -out "$name.p12" "$@"
}

tool() { keytool -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -noprompt "$@"; }

# java_store FILE ALGORITHM BITS KEY_PASSWORD: a key that keytool makes, and has certified.
java_store() {
    entry() { tool -keystore "$store" -storepass "$password" -alias app -keypass "$keypass" "$@"; }
    store=$1 keypass=$4
    entry -genkeypair -storetype JKS -keyalg "$2" -keysize "$3" -dname CN=app
    entry -certreq -file request.csr
    by issuer reply "$leaf"
    cat reply.crt issuers.pem >reply.pem
    entry -importcert -file reply.pem
}

authority='basicConstraints=critical,CA:TRUE'
leaf='basicConstraints=CA:FALSE'
hosts='subjectAltName=DNS:localhost,IP:127.0.0.1'

# Brokers trust only the root, so a client that leaves out its issuer is refused.
for name in root stranger; do
    ec_key $name P-384
    request $name $name
    issue $name $authority -signkey $name.key
done
ec_key issuer P-256
request issuer issuer
by root issuer $authority
cat issuer.crt root.crt >issuers.pem

# Brokers, all with one key.
openssl genpkey -algorithm RSA -out broker.key
request broker localhost
by root good $hosts
by root localhost_only subjectAltName=DNS:localhost
by root cn_only $leaf
by root sha512 subjectAltName=DNS:localhost -sha512
v1_by root v1
issue self_ca "$authority\n$hosts" -signkey broker.key
issue self_leaf $hosts -signkey broker.key
issue self_expired "$authority\n$hosts" -signkey broker.key -days 0
request broker another
by root misnamed $leaf
ec_key impostor P-256
request impostor localhost
issue impostor "$authority\n$hosts" -signkey impostor.key

# Clients. `req` and `genrsa` encrypt the keys that they make in their own ways.
openssl req -new -newkey rsa:2048 -subj /CN=app -passout "pass:$password" -keyout req.key \
    -out request.csr
by issuer req $leaf
openssl genrsa -aes256 -passout "pass:$password" -out genrsa.key 2048
openssl pkey -in genrsa.key -passin "pass:$password" -out app.key
request app app
by issuer app $leaf
v1_by issuer app_v1
for curve in 256 521; do
    ec_key p$curve P-$curve
    request p$curve app
    by issuer p$curve $leaf
done
for name in req app app_v1 p256 p521; do cat $name.crt issuer.crt >$name.pem; done
cat root.crt issuer.crt app.crt app.key >ca_first.pem
openssl ec -in p256.key -outform DER -out p256.der
openssl x509 -in root.crt -outform DER -out root.der

# Encrypted keys.
pkcs8 pkcs8
pkcs8 pkcs8_3des -v2 des3
pkcs8 pkcs8_sha1 -v2 aes128 -v2prf hmacWithSHA1
pkcs8 pkcs8_scrypt -scrypt -scrypt_N 1024
pkcs8 pkcs8_pbe -v1 PBE-SHA1-3DES
pkcs8 accents -v1 PBE-SHA1-3DES -passout "pass:$accents"
pkcs8 camellia -v2 camellia256
pkcs8 costly -iter 1000001
pkcs8 costly_pbe -v1 PBE-SHA1-3DES -iter 1000001
pkcs8 costly_scrypt -scrypt -scrypt_p 3
for cipher in aes128 aes192 aes256 des3; do
    openssl pkey -in app.key -traditional -$cipher -passout "pass:$password" -out dek_$cipher.key
done
openssl ec -in p256.key -aes256 -passout "pass:$password" -out dek_p256.key

# OpenSSL's stores.
pkcs12 openssl
pkcs12 accents -passout "pass:$accents"
pkcs12 open -passout pass:
case $(openssl version) in
'OpenSSL 1.'*) pkcs12 legacy ;;
*) pkcs12 legacy -legacy ;;
esac
openssl pkcs12 -export -nokeys -in root.crt -passout "pass:$password" -out openssl_trust.p12
openssl pkcs12 -in openssl.p12 -passin "pass:$password" -nodes -out bags.pem
openssl pkcs12 -in openssl.p12 -passin "pass:$password" -passout "pass:$password" \
    -out bags_encrypted.pem

# keytool's stores. Guides put the CA into the key store as well, which only `rsa` has.
for type in jks p12; do
    tool -importcert -keystore trust.$type -storepass $password -alias root -file root.crt \
        -storetype "$(echo $type | sed s/p12/pkcs12/)"
done
cp trust.jks rsa.jks
java_store rsa.jks RSA 2048 $password
java_store ec.jks EC 256 "$accents"
convert() {
    tool -importkeystore -srcstorepass $password -deststorepass $password -deststoretype PKCS12 "$@"
}
convert -srckeystore rsa.jks -destkeystore rsa.p12
convert -srckeystore ec.jks -destkeystore ec.p12 -srcalias app -srckeypass "$accents" \
    -destkeypass $password
convert -srckeystore trust.jks -destkeystore costly.p12 \
    -J-Dkeystore.pkcs12.macIterationCount=1000001
# How a Java team gets PEM for librdkafka.
openssl pkcs12 -in ec.p12 -passin "pass:$password" -nodes -out from_java.pem 2>/dev/null ||
    openssl pkcs12 -in ec.p12 -passin "pass:$password" -nodes -out from_java.pem -legacy

# Directories of CAs.
mkdir hashed hashed/nested binary empty
cp stranger.crt root.crt hashed
openssl rehash hashed
cp app.key trust.jks request.csr hashed
ln -s gone hashed/dangling.pem
cp root.der binary
