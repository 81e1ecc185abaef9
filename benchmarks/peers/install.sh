#!/bin/sh
# Installs the benchmark's peers into one virtual environment at DIR, and GDAL into DIR/gdal.
# geoai needs Python 3.12 or newer and habitat-mapper 3.13 or older: set PYTHON to such an
# interpreter if python3.12 is not on PATH.
# To run DIR/gdal/bin/gdal_polygonize without activating that environment, set
# PROJ_DATA=DIR/gdal/share/proj and GDAL_DATA=DIR/gdal/share/gdal.
set -eu

dir=${1:?usage: [PYTHON=python3.12] install.sh DIR}

"${PYTHON:-python3.12}" -m venv "$dir"
# habitat-mapper brings its own build of onnxruntime. Bytecode is compiled on first import instead
# of here, because most of these gigabytes are never imported.
"$dir/bin/python" -m pip install --no-compile \
    habitat-mapper==0.16.2 geo-inference==3.2.4 geoai-py==0.43.1 \
    torch==2.14.1 torchvision==0.29.1 segmentation-models-pytorch onnx

if [ -x "$dir/gdal/bin/gdalwarp" ]; then
    :
elif command -v micromamba >/dev/null; then
    micromamba create -y -p "$(cd "$dir" && pwd)/gdal" -c conda-forge gdal
elif ! command -v gdalwarp >/dev/null; then
    echo "GDAL not found: install it to time gdalwarp (Debian: gdal-bin python3-gdal)" >&2
fi
