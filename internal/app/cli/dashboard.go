package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"

	"github.com/spf13/cobra"

	"ramet/internal/api/dashboard/signin"
	ramet "ramet/sdk/go"
)

func dashboardCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "dashboard",
		Short: "Print a link that signs a browser in to the dashboard",
		Args:  arguments(0, 0),
		RunE: action(func(ctx context.Context, _ []string) error {
			config := a.client.Config()
			ticket, err := dashboardTicket(ctx, config)
			if err != nil {
				return err
			}
			link := config.URL + signin.Page + "#/?ticket=" + ticket
			if !a.json {
				fmt.Fprintf(os.Stderr, "Open this in a browser. It works once, within %.0f minutes.\n", signin.TicketLife.Minutes())
			}
			return a.print(map[string]string{"url": link}, []any{link})
		}),
	}
}

// dashboardTicket does without the SDK, since the route is no part of the API.
func dashboardTicket(ctx context.Context, config ramet.Config) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, config.URL+signin.TicketsPath, nil)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", "Bearer "+config.APIKey)
	response, err := config.HTTPClient.Do(request)
	if err != nil {
		return "", &ramet.ConnectionError{Err: err}
	}
	defer response.Body.Close()
	var body struct {
		ramet.Error
		Ticket string
	}
	err = json.NewDecoder(response.Body).Decode(&body)
	if err != nil || (body.Ticket == "" && body.Code == "") {
		return "", fmt.Errorf("%s answered %s; is it a Ramet server?", config.URL, response.Status)
	}
	if body.Ticket == "" {
		return "", &body.Error
	}
	return body.Ticket, nil
}
