"""The error document as a Starlette response, for failures outside the pipeline."""

from starlette.responses import JSONResponse, Response

from gateway.access.redaction import Redactor
from gateway.errors import AgentError
from gateway.errors.document import document, error_headers

_NO_SECRETS = Redactor(())


def error_response(error: AgentError, request_id: str, now: float, redactor: Redactor = _NO_SECRETS) -> Response:
    response = JSONResponse(redactor.value(document(error, request_id, now)), error.status)
    response.raw_headers += error_headers(error)
    response.headers["x-request-id"] = request_id
    return response
