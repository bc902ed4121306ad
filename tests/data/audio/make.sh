#!/usr/bin/env bash
# Makes the files in this folder from samples/turn-2.wav. Needs ffmpeg, perl, and sox with AMR.
#
#   speech/   the same words in every form that must be read
#   empty/    valid files with no sound
#   videos/   sound that starts late, has a hole or comes in two tracks
#   refused/  codecs that cannot be decoded
set -euo pipefail
cd "$(dirname "$0")"
original=../../../samples/turn-2.wav
rm -rf speech empty videos refused
mkdir speech empty videos refused

# encode OUTPUT OPTION...; an OUTPUT of - is a pipe, where ffmpeg cannot go back to fill in lengths.
encode() {
    ffmpeg -nostdin -v error -i "$original" "${@:2}" -fflags +bitexact -flags:a +bitexact "$1"
}

# replace_bytes HEX HEX, from standard input to standard output.
replace_bytes() {
    perl -0777 -spe '($a, $b) = map { pack "H*", $_ } $from, $to; s/\Q$a/$b/ or die' \
        -- -from="$1" -to="$2"
}

# Wide samples get low rates, to keep the files small. ffmpeg writes an extensible header for more
# than 16 bits or 48 kHz, and sox a plain one when asked.
encode speech/8000-s16.wav -ar 8000
encode speech/11025-u8.wav -ar 11025 -c:a pcm_u8
encode speech/22050-alaw.wav -ar 22050 -c:a pcm_alaw
encode speech/44100-mulaw.wav -ar 44100 -c:a pcm_mulaw
encode speech/48000-adpcm.wav -ar 48000 -c:a adpcm_ima_wav
encode speech/96000-u8-extensible.wav -ar 96000 -c:a pcm_u8
encode speech/s24-extensible.wav -ar 8000 -c:a pcm_s24le
encode speech/s32-extensible.wav -ar 8000 -c:a pcm_s32le
encode speech/f32-extensible.wav -ar 8000 -c:a pcm_f32le
sox -D "$original" -r 8000 -b 24 -t wavpcm speech/s24.wav
sox -D "$original" -r 8000 -e float speech/f32.wav

telephone=(-ar 8000 -c:a pcm_mulaw)
encode speech/stereo.wav "${telephone[@]}" -af 'pan=stereo|c0=c0|c1=c0'
encode speech/stereo-left-only.wav "${telephone[@]}" -af 'pan=stereo|c0=c0'
encode speech/stereo-right-only.wav "${telephone[@]}" -af 'pan=stereo|c1=c0'
encode speech/stereo-opposite-phase.wav "${telephone[@]}" -af 'pan=stereo|c0=c0|c1=-1*c0'
encode speech/extra-chunks.wav -ar 8000 -write_bext 1 -write_peak on -metadata title='Voice note'
encode speech/rf64.wav "${telephone[@]}" -rf64 always
encode - "${telephone[@]}" -f wav >speech/piped-ffmpeg.wav
perl -0777 -pe 's/(RIFF|data)\xff{4}/$1\0\0\0\0/g' speech/piped-ffmpeg.wav >speech/piped-zero.wav
sox "$original" -t s16 - | sox -V1 -D -t s16 -r 16000 -c 1 - -r 8000 -e mu-law -t wav - |
    cat >speech/piped-sox.wav

encode speech/flac.flac
encode - -ar 8000 -f flac >speech/piped.flac
encode speech/aiff.aiff -ar 8000
encode speech/alac.caf -ar 8000 -c:a alac
encode speech/mp3.mp3 -ar 44100 -ac 2 -b:a 64k
encode speech/vbr-without-header.mp3 -q:a 5 -write_xing 0 -id3v2_version 0
encode speech/index-first.m4a -ar 44100 -b:a 48k -movflags +faststart
encode speech/index-last.m4a -b:a 32k
encode speech/fragmented.m4a -ar 48000 -b:a 48k -movflags +empty_moov -frag_duration 500000
encode speech/adts.aac -b:a 32k
encode speech/video.mp4 -f lavfi -i color=s=16x16:r=2:d=2 -map 1 -map 0 -c:v mpeg4 -b:a 32k
encode speech/vorbis.ogg -ar 44100 -c:a libvorbis

opus=(-c:a libopus -b:a 24k)
encode speech/opus.opus "${opus[@]}" -application voip
encode speech/opus.webm "${opus[@]}"
# A browser's MediaRecorder gives no duration, and no size for the segment or its clusters.
encode - "${opus[@]}" -ar 48000 -ac 2 -frame_duration 60 -live 1 -cluster_time_limit 500 -f webm |
    perl -0777 -pe 's/(\x1f\x43\xb6\x75)([\x40-\x7f].|[\x80-\xfe])/$1\x01\xff\xff\xff\xff\xff\xff\xff/gs or die' \
        >speech/media-recorder.webm

for extension in wav aiff flac mp3 m4a ogg opus webm; do
    encode "empty/empty.$extension" -t 0
done

picture=(-f lavfi -i color=s=16x16:r=1:d=9)
video=(-map 1 -map 0 -c:v mpeg4 -c:a aac -b:a 24k)
for extension in mkv mp4; do
    encode "videos/late.$extension" "${picture[@]}" "${video[@]}" -af 'asetpts=PTS+5/TB'
    encode "videos/second-is-default.$extension" "${picture[@]}" "${video[@]}" -map 0 -filter:a:0 atrim=end=0.5 \
        -disposition:a:0 0 -disposition:a:1 default
done
ffmpeg -nostdin -v error -ss 0.7 -i speech/video.mp4 -c copy -fflags +bitexact videos/trimmed.mp4
encode videos/hole.mkv "${picture[@]}" "${video[@]}" -af "asetpts='PTS+gte(T,0.9)*6.1/TB'"

encode refused/ac3.ac3 -t 0.2 -ar 32000 -b:a 32k
encode refused/ac3.mka -t 0.2 -ar 32000 -b:a 32k -c:a ac3
encode refused/gsm.wav -t 0.2 -ar 8000 -c:a libgsm_ms
encode refused/speex.ogg -t 0.2 -c:a libspeex
encode refused/surround.opus -t 0.2 "${opus[@]}" -ac 6
encode refused/wma.wma -t 0.2 -b:a 24k
sox -D "$original" -r 8000 -t amr-nb refused/amr.amr trim 0 0.2
ffmpeg -nostdin -v error -i refused/amr.amr -c copy -fflags +bitexact refused/amr.3gp

# ffmpeg has no HE-AAC encoder of its own, so these are 16 kHz AAC-LC with the header of 32 kHz
# HE-AAC: once in the explicit form, once in the form that plain AAC decoders can play.
plain_config=140856e500
replace_bytes "$plain_config" 2c0a880000 <speech/index-last.m4a >refused/he-aac.m4a
replace_bytes "$plain_config" 140856e5a8 <speech/index-last.m4a |
    replace_bytes 0010000000003e80 0010000000007d00 >speech/he-aac-compatible.m4a
