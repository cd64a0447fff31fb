#!/usr/bin/env bash
# Fuzzes each reader for SECONDS (default 60). CXX names Clang; BUILD the folder, where failing inputs are left.
#
#   run.sh [SECONDS]
set -euo pipefail
source=$(cd "$(dirname "$0")" && pwd)
build=${BUILD:-$source/../../build/fuzz}
cmake -S "$source" -B "$build" -DCMAKE_CXX_COMPILER="${CXX:-clang++}" >/dev/null
cmake --build "$build"
cd "$build"
mkdir -p lists audio

# A seed's first character chooses the reader, as fuzz_lists.cpp describes.
count=0
seed() { printf '%b' "$1" >"lists/seed-$((++count))"; }
seed '0seconds\ttokens\n1.5\t7\n'
seed '1id,char,freq\n0,<pad>,0\n1, ,5\n2,",",1\n'
seed '21-2-3 ONE\n1-2-4 TWO\n'
seed '3a x.wav\nb sox -t wav "y z.wav" -r 8k -t wav - remix 1 rate -v 8k |\fa one\nb two\fa s\nb s\n'
seed '3r ffmpeg -v 8 -i x.mp3 -map_channel 0.0.1 -f wav pipe:1 2>/dev/null |\fa one\fa s\fa r 0.5 -1 0\n'
seed '3a sph2pipe -f wav -p -c 1 x.sph | flac -cds - | cat - |\fa one\n'
seed '5Title\npath\ttext\tspeaker\na.wav\t"x\n""y"""\tann\n'
seed '5ID,dur,wav,start,stop,spk,sentence\n1,2.5,a.wav,0,1,ann, "x, y"\n'
seed '5a.pcm\tone\t1 2\n'
seed 'Ea.wav\nb c.wav\n'
seed '5a.jsonl\n'
seed '5{"audio_filepath": "a.wav", "offset": 1, "duration": 2, "text": "\\u00e9", "label": 3}\n{"audio": {"path": "a"}}'
seed '5{"id": "c", "start": 0, "duration": 1, "channel": [0], "supervisions": [{"id": "s", "start": 0, "duration": 1,'\
' "text": "x", "speaker": "s"}], "recording": {"sources": [{"type": "command", "channels": [0, 1], "source": "cat a"}],'\
' "transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}]}}'
printf 'NIST_1A\n   1024\nsample_count -i 9\n' >audio/seed-sphere
printf 'ID3\4\0\0\0\0\0\0\377\373\220\0Xing\0\0\0\3' >audio/seed-mp3
public=$source/../../../shared/data/audio-formats
[ -d "$public" ] && find "$public" -name '*.*' ! -name '*.txt' -exec cp -f {} audio/ \;

options=(-max_total_time="${1:-60}" -timeout=20 -rss_limit_mb=1024 -print_final_stats=1)
./fuzz_lists "${options[@]}" -max_len=2048 lists
# libsndfile leaks a few kilobytes of libvorbis's when it refuses a damaged Vorbis header.
echo leak:libvorbis >leaks.txt
LSAN_OPTIONS=suppressions=leaks.txt ./fuzz_audio "${options[@]}" -max_len=16384 -close_fd_mask=3 audio
