FROM python:3.13-slim
RUN pip install --no-cache-dir azure-eventhub==5.15.1
COPY app.py /
USER nobody
CMD ["python", "-u", "/app.py"]
