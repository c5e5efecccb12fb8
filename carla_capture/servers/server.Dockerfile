# A headless CARLA server for paired capture. It needs no build context: docker build -t TAG - < server.Dockerfile
FROM carlasim/carla:0.9.16

USER root
WORKDIR /workspace

# The NVIDIA runtime mounts the driver, but not always these two files. Without them the server exits in silence.
RUN mkdir -p /usr/share/vulkan/icd.d /usr/share/glvnd/egl_vendor.d \
	&& echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "libGLX_nvidia.so.0", "api_version": "1.3.0"}}' \
	>/usr/share/vulkan/icd.d/nvidia_icd.json \
	&& echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "libEGL_nvidia.so.0"}}' \
	>/usr/share/glvnd/egl_vendor.d/10_nvidia.json

# Naming the driver keeps Vulkan from choosing a software renderer.
ENV NVIDIA_DRIVER_CAPABILITIES=all \
	VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/nvidia_icd.json

# GameDefaultMap: booting Town01 in place of Town10HD saves 4 GB of video memory.
# AntiAliasing: 1 is FXAA. 2 blends in earlier frames, which leaves trails outside a vehicle's mask.
# Streaming: textures would otherwise sharpen at different moments on the two servers.
# ForceLOD: full detail at any distance, in the builds of the engine that heed it.
# AllowOcclusionQueries: their results lag by a frame, so scenery would appear late behind vehicles.
# The greps fail the build if the file is not laid out as expected.
RUN sed -i \
	-e 's|^GameDefaultMap=.*|GameDefaultMap=/Game/Carla/Maps/Town01.Town01|' \
	-e '/^r\.DefaultFeature\.AntiAliasing=/d' \
	-e '/^\[.Script.Engine\.RendererSettings]/a r.DefaultFeature.AntiAliasing=1' \
	-e '/^\[.Script.Engine\.RendererSettings]/a r.Streaming.FullyLoadUsedTextures=1' \
	-e '/^\[.Script.Engine\.RendererSettings]/a r.Streaming.FramesForFullUpdate=1' \
	-e '/^\[.Script.Engine\.RendererSettings]/a r.ForceLOD=0' \
	-e '/^\[.Script.Engine\.RendererSettings]/a r.AllowOcclusionQueries=0' \
	CarlaUE4/Config/DefaultEngine.ini \
	&& grep -q '^GameDefaultMap=.*Town01' CarlaUE4/Config/DefaultEngine.ini \
	&& grep -q '^r.DefaultFeature.AntiAliasing=1' CarlaUE4/Config/DefaultEngine.ini

# Unreal Engine refuses to run as root.
USER carla

# Low quality crashes on map loads. The viewport is small because every tick renders it, even off screen.
CMD ["bash", "CarlaUE4.sh", "-RenderOffScreen", "-nosound", "-quality-level=Epic", "-carla-rpc-port=2000", \
	"-windowed", "-ForceRes", "-ResX=320", "-ResY=180"]
